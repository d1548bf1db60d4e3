# The optional SYCL module. Another compiler builds it, and the core loads it only when needed.
set(JAXMPI_SYCL AUTO CACHE STRING "Build the SYCL module: ON, OFF, or AUTO for where icpx works")
if(NOT JAXMPI_SYCL)
  return()
endif()

find_program(JAXMPI_SYCL_COMPILER icpx)
set(sycl_source "${CMAKE_CURRENT_LIST_DIR}/module.cc")
# icpx's default is fast, inexact arithmetic.
set(sycl_options -fsycl -std=c++23 -O2 -fp-model=precise -ffp-contract=off -Wno-overriding-option -fPIC
                 "-I${PROJECT_SOURCE_DIR}/src")
# The module and the core must have the same standard library.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-libgcc-file-name OUTPUT_VARIABLE libgcc)
  cmake_path(GET libgcc PARENT_PATH gcc_folder)
  list(APPEND sycl_options "--gcc-install-dir=${gcc_folder}")
endif()

if(JAXMPI_SYCL STREQUAL "AUTO")
  execute_process(COMMAND "${JAXMPI_SYCL_COMPILER}" ${sycl_options} -fsyntax-only "${sycl_source}"
                  RESULT_VARIABLE sycl_failure OUTPUT_QUIET ERROR_QUIET)
  if(sycl_failure)
    message(STATUS "No working icpx: Intel GPUs will be served through host callbacks")
    return()
  endif()
elseif(NOT JAXMPI_SYCL_COMPILER)
  message(FATAL_ERROR "JAXMPI_SYCL is ON, but icpx is not on the PATH")
endif()

file(GLOB sycl_headers src/base/*.h src/device/*.h src/device/sycl/*.h src/kernels/*.h)
add_custom_command(
  OUTPUT libjaxmpi_sycl.so
  COMMAND "${JAXMPI_SYCL_COMPILER}" ${sycl_options} -fsycl-device-code-split=per_kernel -shared
          -static-intel "${sycl_source}" -o libjaxmpi_sycl.so
  DEPENDS "${sycl_source}" ${sycl_headers}
  VERBATIM)
add_custom_target(jaxmpi_sycl ALL DEPENDS libjaxmpi_sycl.so)
install(PROGRAMS "${CMAKE_CURRENT_BINARY_DIR}/libjaxmpi_sycl.so" DESTINATION jaxmpi)
