// Preloaded, it makes the real MPI act as Cray's: it has that banner, and with GPU support asked
// for, it aborts at start unless the GTL library was loaded globally before it. Built with -DGTL,
// this is that library.
#include <dlfcn.h>
#include <link.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

namespace {

std::string loaded_mpi() {
  std::string path;
  const auto look = [](dl_phdr_info* library, std::size_t /*size*/, void* found) {
    if (std::strstr(library->dlpi_name, "/libmpi.so") == nullptr) return 0;
    *static_cast<std::string*>(found) = library->dlpi_name;
    return 1;
  };
  dl_iterate_phdr(look, &path);
  return path;
}

}  // namespace

extern "C" {
#ifdef GTL

bool gtl_came_first = loaded_mpi().empty();

#else

int MPI_Get_library_version(char* text, int* length) {
  *length = std::sprintf(text, "MPI VERSION    : CRAY MPICH version 8.1.30 (a test double)\n");
  return 0;
}

int MPI_Init_thread(int* count, char*** arguments, int required, int* provided) {
  const auto* came_first = static_cast<bool*>(dlsym(RTLD_DEFAULT, "gtl_came_first"));
  const char* requested = std::getenv("MPICH_GPU_SUPPORT_ENABLED");
  if (requested != nullptr && *requested == '1' && (came_first == nullptr || !*came_first)) {
    std::fputs("the GTL library is not linked\n", stderr);
    std::_Exit(70);
  }
  void* real = dlsym(dlopen(loaded_mpi().c_str(), RTLD_LAZY | RTLD_NOLOAD), "PMPI_Init_thread");
  return reinterpret_cast<decltype(&MPI_Init_thread)>(real)(count, arguments, required, provided);
}

#endif
}
