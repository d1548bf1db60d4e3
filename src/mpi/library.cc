#include "mpi/library.h"

#include <dlfcn.h>

#include <memory>
#include <string_view>

#include "base/error.h"

namespace jaxmpi::mpi {
namespace {

const Library* bound_library = nullptr;  // never freed: XLA's threads may outlive static objects

}  // namespace

void* find_symbol(const Abi& abi, const char* name) {
  // The dynamic linker's own order, so that a preloaded profiler sees our calls as it sees
  // mpi4py's.
  if (void* address = dlsym(RTLD_DEFAULT, name)) return address;
  void* module = dlopen(abi.module_path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  void* address = module == nullptr ? nullptr : dlsym(module, name);
  if (address == nullptr) {
    fail("the MPI library behind ", abi.module_path, " has no ", name, "; jaxmpi needs MPI 3.0");
  }
  return address;
}

void fail_with_code(const Abi& abi, const char* name, int code) {
  std::array<char, 4096> text{};
  int length = 0;
  reinterpret_cast<int (*)(int, char*, int*)>(find_symbol(abi, "MPI_Error_string"))(
      code, text.data(), &length);
  fail(name, " failed: ", std::string_view(text.data(), length));
}

void bind(const Abi& abi) { bound_library = new Library{abi}; }

const Library& library() {
  if (bound_library == nullptr) fail("no MPI library is bound");
  return *bound_library;
}

}  // namespace jaxmpi::mpi
