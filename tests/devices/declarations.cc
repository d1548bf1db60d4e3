// Compiles only if our declarations of CUDA and NCCL match the toolkit's headers.
#include <cuda.h>
#include <nccl.h>

#include <type_traits>

#include "device/nccl_library.h"

namespace {

using namespace jaxmpi;
using namespace jaxmpi::cuda;
using namespace jaxmpi::nccl;

template <class Theirs>
struct Ours {
  using Type = std::conditional_t<std::is_enum_v<Theirs>, int, Theirs>;
  static_assert(sizeof(Type) == sizeof(Theirs));
};
template <class Theirs>
struct Ours<Theirs*> {
  using Type = Ours<Theirs>::Type*;
};

#define SAME(theirs, ours) \
  template <>              \
  struct Ours<theirs> {    \
    using Type = ours;     \
  }
#define SAME_LAYOUT(theirs, ours)                                                    \
  static_assert(sizeof(theirs) == sizeof(ours) && alignof(theirs) == alignof(ours)); \
  SAME(theirs, ours)

SAME(void*, void*);
SAME(const void*, const void*);
SAME_LAYOUT(CUcontext, cuda::Context);
SAME_LAYOUT(CUstream, cuda::Stream);
SAME_LAYOUT(CUevent, cuda::Event);
SAME_LAYOUT(CUmodule, cuda::Module);
SAME_LAYOUT(CUfunction, cuda::Kernel);
SAME_LAYOUT(CUuuid, cuda::Uuid);
SAME_LAYOUT(CUipcMemHandle, cuda::IpcHandle);
SAME_LAYOUT(CUipcEventHandle, cuda::IpcHandle);
SAME_LAYOUT(ncclComm_t, nccl::Comm);
SAME_LAYOUT(ncclUniqueId, nccl::UniqueId);

template <class Result, class... Parameters>
auto translated(Result (*)(Parameters...)) ->
    typename Ours<Result>::Type (*)(typename Ours<Parameters>::Type...);

#define QUOTED(name) #name
#define EXPANDED(name) QUOTED(name)

// The second check fails if the header redirects the name to a newer version of the function.
#define CHECK(member, symbol, ...)                                                    \
  static_assert(std::is_same_v<decltype(translated(&symbol)), int (*)(__VA_ARGS__)>); \
  static_assert(std::string_view(#symbol) == EXPANDED(symbol));

JAXMPI_CUDA_FUNCTIONS(CHECK)
JAXMPI_NCCL_FUNCTIONS(CHECK)
static_assert(
    std::is_same_v<decltype(translated(&ncclGetErrorString)), nccl::Library::ErrorString*>);

static_assert(CUDA_SUCCESS == 0 && ncclSuccess == 0);
static_assert(cuda::kEventWithoutTiming == CU_EVENT_DISABLE_TIMING);
static_assert(cuda::kEventForOtherProcesses == CU_EVENT_INTERPROCESS);
static_assert(cuda::kPinnedForAllContexts == CU_MEMHOSTALLOC_PORTABLE);
static_assert(cuda::kEnablePeerAccess == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
static_assert(nccl::kUint8 == ncclUint8 && nccl::kInt32 == ncclInt32 && nccl::kInt64 == ncclInt64);
static_assert(nccl::kFloat32 == ncclFloat32 && nccl::kFloat64 == ncclFloat64);
static_assert(nccl::kSum == ncclSum);

}  // namespace
