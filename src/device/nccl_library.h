// The part of NCCL that we use.
#pragma once

#include <array>
#include <cstddef>
#include <string>

#include "device/cuda_driver.h"

namespace jaxmpi::nccl {

using Comm = struct OpaqueComm*;
using UniqueId = std::array<char, 128>;
using cuda::Stream;

inline constexpr int kUint8 = 1;
inline constexpr int kInt32 = 2;
inline constexpr int kInt64 = 4;
inline constexpr int kFloat32 = 7;
inline constexpr int kFloat64 = 8;
inline constexpr int kSum = 0;

#define JAXMPI_NCCL_FUNCTIONS(ROW)                                                       \
  ROW(unique_id, ncclGetUniqueId, UniqueId*)                                             \
  ROW(join, ncclCommInitRank, Comm*, int, UniqueId, int)                                 \
  ROW(destroy, ncclCommDestroy, Comm)                                                    \
  ROW(async_error, ncclCommGetAsyncError, Comm, int*)                                    \
  ROW(send, ncclSend, const void*, std::size_t, int, int, Comm, Stream)                  \
  ROW(receive, ncclRecv, void*, std::size_t, int, int, Comm, Stream)                     \
  ROW(allreduce, ncclAllReduce, const void*, void*, std::size_t, int, int, Comm, Stream) \
  ROW(start_group, ncclGroupStart)                                                       \
  ROW(end_group, ncclGroupEnd)

struct Library {
  template <class... Parameters>
  using Function = device::CheckedFunction<Library, Parameters...>;
  using ErrorString = const char*(int);

  // Throws if NCCL cannot be loaded. JAX's CUDA plugin has loaded the one from its packages.
  static const Library& get() {
    static const Library& loaded = *new Library;
    return loaded;
  }

  static std::string explain(int code) {
    return get().library.find<ErrorString>("ncclGetErrorString")(code);
  }

  device::SharedLibrary library{"libnccl.so.2"};
  JAXMPI_NCCL_FUNCTIONS(JAXMPI_DECLARE_FUNCTION)
};

}  // namespace jaxmpi::nccl
