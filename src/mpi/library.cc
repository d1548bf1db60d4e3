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
  throw Failure(std::string(name) + " failed: " + std::string(text.data(), length));
}

void bind(const Abi& abi) { bound_library = new Library{abi}; }

const Library& library() {
  if (bound_library == nullptr) fail("no MPI library is bound");
  return *bound_library;
}

void call_at_finalize(void (*action)()) {
  // The first parameter is a handle of either width, which travels in the same register.
  using Copy = int (*)(void*, int, void*, void*, void*, int*);
  using Delete = int (*)(void*, int, void*, void*);
  const Copy never_copy = [](void*, int, void*, void*, void*, int* copied) { return *copied = 0; };
  const Delete run = [](void*, int, void* value, void*) {
    reinterpret_cast<void (*)()>(value)();
    return 0;
  };
  const Abi& abi = library().abi;
  int key = 0;
  Function<Copy, Delete, int*, void*>(abi, "MPI_Comm_create_keyval")(never_copy, run, &key,
                                                                     nullptr);
  Function<Handle, int, void*>(abi, "MPI_Comm_set_attr")(abi.self, key,
                                                         reinterpret_cast<void*>(action));
}

}  // namespace jaxmpi::mpi
