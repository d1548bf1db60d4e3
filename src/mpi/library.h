// The MPI library that the process has loaded, bound at run time. One binary serves every family:
// they differ, for these calls, only in the width of a handle and the values of constants.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "base/dtype.h"
#include "base/error.h"

namespace jaxmpi::mpi {

// A communicator, datatype or reduction. The MPICH family's 32-bit handles are sign-extended.
struct Handle {
  std::intptr_t value = 0;
};

// What only the library's headers know, which mpi4py passes on.
struct Abi {
  std::string module_path;  // a loaded shared object that is linked to the library
  bool pointer_handles = false;
  std::intptr_t in_place = 0;
  int any_source = 0;
  Handle sum;
  Handle world;
  Handle self;
  std::array<Handle, kDtypes.size()> datatypes;  // null for the narrow floats
};

// Room for any family's MPI_Status, which nothing reads.
using Status = std::array<std::int64_t, 8>;

// An error that MPI returned.
class Failure : public Error {
 public:
  using Error::Error;
};

void* find_symbol(const Abi& abi, const char* name);
[[noreturn]] void fail_with_code(const Abi& abi, const char* name, int code);

template <class... Parameters>
class Function {
 public:
  Function(const Abi& abi, const char* name)
      : abi_(abi), name_(name), address_(find_symbol(abi, name)) {}

  void operator()(Parameters... arguments) const {
    const int code = abi_.pointer_handles ? call(native<void*>(arguments)...)
                                          : call(native<std::int32_t>(arguments)...);
    if (code != 0) fail_with_code(abi_, name_, code);
  }

 private:
  template <class Native, class Argument>
  static auto native(Argument argument) {
    if constexpr (!std::is_same_v<Argument, Handle>) {
      return argument;
    } else if constexpr (std::is_pointer_v<Native>) {
      return reinterpret_cast<Native>(argument.value);
    } else {
      return static_cast<Native>(argument.value);
    }
  }

  template <class... Natives>
  int call(Natives... arguments) const {
    return reinterpret_cast<int (*)(Natives...)>(address_)(arguments...);
  }

  const Abi& abi_;
  const char* name_;
  void* address_;
};

// Each function has MPI's parameters. A handle that MPI writes is a `void*` to room for either
// width.
struct Library {
  using In = const void*;
  using Out = void*;
  using Ints = const int*;
  using UserFunction = void (*)(void*, void*, int*, void*);

  Abi abi;
  Function<In, int, Handle, int, int, Handle, Out> isend{abi, "MPI_Isend"};
  Function<In, int, Handle, int, int, Handle, Out> issend{abi, "MPI_Issend"};
  Function<Out, int, Handle, int, int, Handle, Out> irecv{abi, "MPI_Irecv"};
  Function<int, int, Handle, int*, Status*> iprobe{abi, "MPI_Iprobe"};
  Function<Out, int*, Status*> test{abi, "MPI_Test"};
  Function<Handle, int> abort{abi, "MPI_Abort"};
  Function<Out> cancel{abi, "MPI_Cancel"};
  Function<UserFunction, int, Out> op_create{abi, "MPI_Op_create"};
  Function<Handle, Out> ibarrier{abi, "MPI_Ibarrier"};
  Function<Out, int, Handle, int, Handle, Out> ibcast{abi, "MPI_Ibcast"};
  Function<In, Out, int, Handle, Handle, Handle, Out> iallreduce{abi, "MPI_Iallreduce"};
  Function<In, Out, int, Handle, Handle, Handle, Out> iscan{abi, "MPI_Iscan"};
  Function<In, Out, int, Handle, Handle, Handle, Out> iexscan{abi, "MPI_Iexscan"};
  Function<In, Out, int, Handle, Handle, int, Handle, Out> ireduce{abi, "MPI_Ireduce"};
  Function<In, Out, Ints, Handle, Handle, Handle, Out> ireduce_scatter{abi, "MPI_Ireduce_scatter"};
  Function<In, int, Handle, Out, Ints, Ints, Handle, Handle, Out> iallgatherv{abi,
                                                                              "MPI_Iallgatherv"};
  Function<In, int, Handle, Out, int, Handle, int, Handle, Out> igather{abi, "MPI_Igather"};
  Function<In, int, Handle, Out, int, Handle, int, Handle, Out> iscatter{abi, "MPI_Iscatter"};
  Function<In, int, Handle, Out, int, Handle, Handle, Out> ialltoall{abi, "MPI_Ialltoall"};

  In in_place() const { return reinterpret_cast<In>(abi.in_place); }
  Handle datatype(Dtype dtype) const { return abi.datatypes[index_of(dtype)]; }
  Handle byte() const { return datatype(Dtype::kUint8); }
};

void bind(const Abi& abi);
const Library& library();

// Runs `action` as MPI_Finalize begins, while MPI still works.
void call_at_finalize(void (*action)());

// A non-blocking call in flight, or none.
class Request {
 public:
  // Pass this as the call's last argument.
  void* start() {
    active_ = true;
    return &handle_;
  }

  bool done() {
    if (active_) {
      int finished = 0;
      Status status;
      library().test(&handle_, &finished, &status);
      active_ = finished == 0;
    }
    return !active_;
  }

  void cancel() {
    if (active_) library().cancel(&handle_);
    while (!done()) {
    }
  }

 private:
  std::intptr_t handle_ = 0;
  bool active_ = false;
};

}  // namespace jaxmpi::mpi
