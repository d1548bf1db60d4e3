// Where every call on a device comes in. Any handler can serve it, given copies on the host.
#include <algorithm>
#include <vector>

#include "bindings/handler.h"

namespace jaxmpi::bindings {
namespace {

// Arrays that are the same memory on the device stay so, as handlers may rely on it.
void run_on_copies(const Target& target, const Call& call, device::Visit& visit) {
  std::map<std::byte*, std::size_t> offsets;
  std::size_t bytes = 0;
  for (const std::span<const Array> arrays : {call.operands, call.results}) {
    for (const Array& array : arrays) {
      if (array.bytes > 0 && offsets.emplace(array.data, bytes).second) {
        bytes += round_up(array.bytes, kCacheLine);
      }
    }
  }
  std::byte* pinned = visit.pinned(bytes + 1);
  const auto copies_of = [&](std::span<const Array> arrays) {
    std::vector<Array> copies(arrays.begin(), arrays.end());
    for (Array& copy : copies) copy.data = pinned + (copy.bytes > 0 ? offsets[copy.data] : bytes);
    return copies;
  };
  const std::vector<Array> operands = copies_of(call.operands);
  const std::vector<Array> results = copies_of(call.results);

  device::Device& device = visit.device();
  for (std::size_t index = 0; index < operands.size(); ++index) {
    device.to_host(operands[index].data, call.operands[index].data, operands[index].bytes);
  }
  device.finish();
  Caller caller = call.caller;
  caller.is_in_driver_memory = true;
  target.run({call.communicator, caller, call.attributes, operands, results});
  for (std::size_t index = 0; index < results.size(); ++index) {
    device.to_device(call.results[index].data, results[index].data, results[index].bytes);
  }
}

void* stream_of(const XLA_FFI_CallFrame& frame) {
  ffi::DiagnosticEngine diagnostic;
  const auto stream =
      ffi::CtxDecoding<ffi::PlatformStream<void*>>::Decode(frame.api, frame.ctx, diagnostic);
  if (!stream) fail(diagnostic.Result());
  return *stream;
}

}  // namespace

XLA_FFI_Error* enter_on_device(const Target& target, device::Platform platform,
                               XLA_FFI_CallFrame* frame) {
  return serve(frame, [&](const Call& call) {
    device::Visit visit(platform, stream_of(*frame));
    if (target.run_on_device == nullptr || !target.run_on_device(call, visit)) {
      run_on_copies(target, call, visit);
    }
  });
}

}  // namespace jaxmpi::bindings
