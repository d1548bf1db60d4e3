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

// An error that MPI returned, or the kernel in its place. Its cause may lie in another rank.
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

// A call of one form does not match a call of the other.
template <class... Parameters>
struct Collective {
  Collective(const Abi& abi, const char* blocking, const char* non_blocking)
      : run(abi, blocking), start(abi, non_blocking) {}

  Function<Parameters...> run;
  Function<Parameters..., void*> start;
};

// Each function has MPI's parameters. A handle that MPI writes is a `void*` to room for either
// width.
struct Library {
  using In = const void*;
  using Out = void*;
  using Ints = const int*;
  using UserFunction = void (*)(void*, void*, int*, void*);
  using Reducing = Collective<In, Out, int, Handle, Handle, Handle>;
  using Rooted = Collective<In, int, Handle, Out, int, Handle, int, Handle>;

  Abi abi;
  Function<In, int, Handle, int, int, Handle, Out> isend{abi, "MPI_Isend"};
  Function<In, int, Handle, int, int, Handle, Out> issend{abi, "MPI_Issend"};
  Function<Out, int, Handle, int, int, Handle, Out> irecv{abi, "MPI_Irecv"};
  Function<int, int, Handle, int*, Status*> iprobe{abi, "MPI_Iprobe"};
  Function<int, int, Handle, int*, Out, Status*> improbe{abi, "MPI_Improbe"};
  Function<Out, int, Handle, Out, Out> imrecv{abi, "MPI_Imrecv"};
  Function<Out, int*, Status*> test{abi, "MPI_Test"};
  Function<Handle, int> abort{abi, "MPI_Abort"};
  Function<UserFunction, int, Out> op_create{abi, "MPI_Op_create"};
  Collective<Handle> barrier{abi, "MPI_Barrier", "MPI_Ibarrier"};
  Collective<Out, int, Handle, int, Handle> bcast{abi, "MPI_Bcast", "MPI_Ibcast"};
  Reducing allreduce{abi, "MPI_Allreduce", "MPI_Iallreduce"};
  Reducing scan{abi, "MPI_Scan", "MPI_Iscan"};
  Reducing exscan{abi, "MPI_Exscan", "MPI_Iexscan"};
  Collective<In, Out, int, Handle, Handle, int, Handle> reduce{abi, "MPI_Reduce", "MPI_Ireduce"};
  Collective<In, Out, Ints, Handle, Handle, Handle> reduce_scatter{abi, "MPI_Reduce_scatter",
                                                                   "MPI_Ireduce_scatter"};
  Collective<In, int, Handle, Out, Ints, Ints, Handle, Handle> allgatherv{abi, "MPI_Allgatherv",
                                                                          "MPI_Iallgatherv"};
  Rooted gather{abi, "MPI_Gather", "MPI_Igather"};
  Rooted scatter{abi, "MPI_Scatter", "MPI_Iscatter"};
  Collective<In, int, Handle, Out, int, Handle, Handle> alltoall{abi, "MPI_Alltoall",
                                                                 "MPI_Ialltoall"};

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

 private:
  std::intptr_t handle_ = 0;
  bool active_ = false;
};

}  // namespace jaxmpi::mpi
