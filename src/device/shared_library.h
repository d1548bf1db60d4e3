// A library that is loaded at run time, so that the build needs neither it nor its headers.
#pragma once

#include <dlfcn.h>

#include <string>

#include "base/error.h"

namespace jaxmpi::device {

// It is never unloaded. A copy that the process already has under this name is the one used.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& name)
      : name_(name), handle_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) fail(dlerror());
  }

  template <class Function>
  Function* find(const char* symbol) const {
    void* address = dlsym(handle_, symbol);
    if (address == nullptr) fail(name_, " is too old: it has no ", symbol);
    return reinterpret_cast<Function*>(address);
  }

 private:
  std::string name_;
  void* handle_;
};

// A function that returns 0 or an error code. `Library::explain` puts that in words.
template <class Library, class... Parameters>
class CheckedFunction {
 public:
  CheckedFunction(const SharedLibrary& library, const char* name)
      : name_(name), address_(library.find<int(Parameters...)>(name)) {}

  int unchecked(Parameters... arguments) const { return address_(arguments...); }
  void operator()(Parameters... arguments) const {
    if (const int code = unchecked(arguments...)) fail(name_, " failed: ", Library::explain(code));
  }

 private:
  const char* name_;
  int (*address_)(Parameters...);
};

}  // namespace jaxmpi::device

// A member for each row of a table. tests/devices/declarations.cc checks the same rows.
#define JAXMPI_DECLARE_FUNCTION(member, symbol, ...) Function<__VA_ARGS__> member{library, #symbol};
