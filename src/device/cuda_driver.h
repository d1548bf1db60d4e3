// The part of the CUDA driver that we use. It is the same in CUDA 12 and 13.
#pragma once

#include <array>
#include <cstddef>
#include <string>

#include "device/shared_library.h"

namespace jaxmpi::cuda {

using Context = struct OpaqueContext*;
using Stream = struct OpaqueStream*;
using Event = struct OpaqueEvent*;
using Module = struct OpaqueModule*;
using Kernel = struct OpaqueKernel*;
using Address = unsigned long long;
using Uuid = std::array<char, 16>;
using IpcHandle = std::array<char, 64>;  // of memory or of an event

inline constexpr unsigned kEventWithoutTiming = 2;
inline constexpr unsigned kEventForOtherProcesses = 4;
inline constexpr unsigned kPinnedForAllContexts = 1;
inline constexpr unsigned kEnablePeerAccess = 1;

#define JAXMPI_CUDA_FUNCTIONS(ROW)                                                                \
  ROW(init, cuInit, unsigned)                                                                     \
  ROW(error_string, cuGetErrorString, int, const char**)                                          \
  ROW(device_count, cuDeviceGetCount, int*)                                                       \
  ROW(device_uuid, cuDeviceGetUuid_v2, Uuid*, int)                                                \
  ROW(stream_context, cuStreamGetCtx, Stream, Context*)                                           \
  ROW(push_context, cuCtxPushCurrent_v2, Context)                                                 \
  ROW(pop_context, cuCtxPopCurrent_v2, Context*)                                                  \
  ROW(current_device, cuCtxGetDevice, int*)                                                       \
  ROW(allocate, cuMemAlloc_v2, Address*, std::size_t)                                             \
  ROW(free, cuMemFree_v2, Address)                                                                \
  ROW(allocate_pinned, cuMemHostAlloc, void**, std::size_t, unsigned)                             \
  ROW(free_pinned, cuMemFreeHost, void*)                                                          \
  ROW(to_host, cuMemcpyDtoHAsync_v2, void*, Address, std::size_t, Stream)                         \
  ROW(to_device, cuMemcpyHtoDAsync_v2, Address, const void*, std::size_t, Stream)                 \
  ROW(copy, cuMemcpyDtoDAsync_v2, Address, Address, std::size_t, Stream)                          \
  ROW(create_event, cuEventCreate, Event*, unsigned)                                              \
  ROW(record_event, cuEventRecord, Event, Stream)                                                 \
  ROW(wait_for_event, cuEventSynchronize, Event)                                                  \
  ROW(queue_wait, cuStreamWaitEvent, Stream, Event, unsigned)                                     \
  ROW(destroy_event, cuEventDestroy_v2, Event)                                                    \
  ROW(export_event, cuIpcGetEventHandle, IpcHandle*, Event)                                       \
  ROW(import_event, cuIpcOpenEventHandle, Event*, IpcHandle)                                      \
  ROW(load_module, cuModuleLoadData, Module*, const void*)                                        \
  ROW(find_kernel, cuModuleGetFunction, Kernel*, Module, const char*)                             \
  ROW(launch, cuLaunchKernel, Kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
      unsigned, Stream, void**, void**)                                                           \
  ROW(export_memory, cuIpcGetMemHandle, IpcHandle*, Address)                                      \
  ROW(import_memory, cuIpcOpenMemHandle_v2, Address*, IpcHandle, unsigned)                        \
  ROW(close_import, cuIpcCloseMemHandle, Address)

struct Driver {
  template <class... Parameters>
  using Function = device::CheckedFunction<Driver, Parameters...>;

  static std::string explain(int code);

  device::SharedLibrary library{"libcuda.so.1"};
  JAXMPI_CUDA_FUNCTIONS(JAXMPI_DECLARE_FUNCTION)
};

// Throws if the driver cannot be loaded.
const Driver& driver();

inline Address address_of(const std::byte* memory) { return reinterpret_cast<Address>(memory); }

}  // namespace jaxmpi::cuda
