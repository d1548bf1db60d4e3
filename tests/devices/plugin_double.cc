// Lets XLA's CPU backend call a handler as an accelerator's plugin would: with its arrays in device
// memory, still on their way there, and with a stream.
#include <array>
#include <cstring>
#include <map>
#include <utility>
#include <vector>

#include "rig.h"
#include "xla/ffi/api/ffi.h"

namespace {

constexpr std::size_t kMostHandlers = 64;
std::vector<XLA_FFI_Handler*> handlers;

std::size_t bytes_of(const XLA_FFI_Buffer& buffer) {
  std::size_t bytes = xla::ffi::ByteWidth(static_cast<xla::ffi::DataType>(buffer.dtype));
  for (std::int64_t axis = 0; axis < buffer.rank; ++axis) bytes *= buffer.dims[axis];
  return bytes;
}

class Moved {
 public:
  // `memory` maps the host's addresses to the device's, so that aliases stay aliases.
  Moved(void** buffers, std::int64_t count, std::map<void*, void*>& memory)
      : originals_(reinterpret_cast<XLA_FFI_Buffer**>(buffers)), moved_(count) {
    for (std::int64_t index = 0; index < count; ++index) {
      XLA_FFI_Buffer& buffer = moved_[index] = *originals_[index];
      const std::size_t bytes = bytes_of(buffer);
      if (bytes > 0 && !memory.contains(buffer.data)) memory[buffer.data] = rig::allocate(bytes);
      buffer.data = bytes > 0 ? memory[buffer.data] : nullptr;
      pointers_.push_back(&buffer);
    }
  }

  void** pointers() { return pointers_.data(); }

  template <class Copy>
  void for_each(Copy copy) const {
    for (std::size_t index = 0; index < moved_.size(); ++index) {
      const XLA_FFI_Buffer& buffer = moved_[index];
      if (buffer.data != nullptr) copy(originals_[index]->data, buffer.data, bytes_of(buffer));
    }
  }

 private:
  XLA_FFI_Buffer** originals_;
  std::vector<XLA_FFI_Buffer> moved_;
  std::vector<void*> pointers_;
};

XLA_FFI_Error* call_on_device(XLA_FFI_Handler* handler, XLA_FFI_CallFrame* frame) {
  if (frame->extension_start != nullptr) return handler(frame);  // XLA asks for its metadata

  XLA_FFI_Api api = *frame->api;
  api.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args* arguments) -> XLA_FFI_Error* {
    arguments->stream = rig::stream();
    return nullptr;
  };
  std::map<void*, void*> memory;
  Moved operands(frame->args.args, frame->args.size, memory);
  Moved results(frame->rets.rets, frame->rets.size, memory);
  XLA_FFI_CallFrame moved = *frame;
  moved.api = &api;
  moved.args.args = operands.pointers();
  moved.rets.rets = results.pointers();

  operands.for_each([](void* host, void* device, auto bytes) { rig::upload(device, host, bytes); });
  XLA_FFI_Error* error = handler(&moved);
  results.for_each(
      [](void* host, void* device, auto bytes) { rig::download(host, device, bytes); });
  rig::finish();
  for (const auto& [host, device] : memory) rig::release(device);
  return error;
}

template <std::size_t... kIndices>
auto make_entries(std::index_sequence<kIndices...> /*indices*/) {
  return std::array<XLA_FFI_Handler*, kMostHandlers>{
      [](XLA_FFI_CallFrame* frame) { return call_on_device(handlers[kIndices], frame); }...};
}

}  // namespace

extern "C" XLA_FFI_Handler* wrap_handler(XLA_FFI_Handler* handler) {
  handlers.push_back(handler);
  return make_entries(std::make_index_sequence<kMostHandlers>()).at(handlers.size() - 1);
}
