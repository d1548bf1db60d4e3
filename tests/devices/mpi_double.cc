// Makes the real MPI GPU-aware, as far as the CUDA driver's double is a GPU. Like a real one, it
// reaches device memory at once, without regard to any stream.
#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>

#include "cuda_double.h"

namespace {

using Handle = std::intptr_t;  // either width travels in the same register

int start(const char* name, void* data, int bytes, Handle type, int peer, int tag, Handle comm,
          void* request) {
  void* mpi4py = dlopen(std::getenv("DOUBLES_MPI4PY"), RTLD_LAZY | RTLD_NOLOAD);
  if (doubles::is_on_device(data)) {
    doubles::current_gpu();
    data = doubles::behind(data, bytes);
  }
  using Real = int(void*, int, Handle, int, int, Handle, void*);
  return reinterpret_cast<Real*>(dlsym(mpi4py, name))(data, bytes, type, peer, tag, comm, request);
}

}  // namespace

extern "C" {

int MPIX_GPU_query_support(int type, int* is_supported) {
  *is_supported = type == 0 ? 1 : 0;
  return 0;
}

int MPI_Isend(void* data, int count, Handle type, int peer, int tag, Handle comm, void* request) {
  return start("PMPI_Isend", data, count, type, peer, tag, comm, request);
}

int MPI_Irecv(void* data, int count, Handle type, int peer, int tag, Handle comm, void* request) {
  return start("PMPI_Irecv", data, count, type, peer, tag, comm, request);
}
}
