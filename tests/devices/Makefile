# Builds the test doubles into the current folder:
#   make -f tests/devices/Makefile XLA_INCLUDE=DIRECTORY [sycl_plugin.so]
here := $(dir $(lastword $(MAKEFILE_LIST)))
VPATH := $(here)
headers := $(wildcard $(here)*.h $(here)../../src/device/*.h $(here)../../src/kernels/*.h)
flags := -std=c++20 -fPIC -Wall -Wextra -I$(here)../../src -isystem $(XLA_INCLUDE)
link = $(CXX) -shared $^ -o $@ -Wl,-soname,$@ '-Wl,-rpath,$$ORIGIN' -ldl

all: libcuda.so.1 libnccl.so.2 aware_mpi.so cuda_plugin.so libze_loader.so.1 cray_mpi.so \
     gtl/lib/libmpi_gtl_cuda.so

cuda_double.o: flags += -O1 -ffp-contract=off
%.o: %.cc $(headers)
	$(CXX) $(flags) -c $< -o $@

libcuda.so.1: cuda_double.o
	$(link)
libnccl.so.2: nccl_double.o libcuda.so.1
	$(link)
aware_mpi.so: mpi_double.o libcuda.so.1
	$(link)
cuda_plugin.so: plugin_double.o cuda_rig.o libcuda.so.1
	$(link)
libze_loader.so.1: level_zero_double.o
	$(link)
cray_mpi.so: cray_double.o
	$(link)
gtl/lib/libmpi_gtl_cuda.so: cray_double.cc
	mkdir -p $(@D) && $(CXX) $(flags) -DGTL -shared $< -o $@
sycl_plugin.so: plugin_double.o sycl_rig.cc
	icpx -fsycl -fPIC -shared -static-intel $^ -o $@
