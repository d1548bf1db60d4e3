// What every XLA handler shares: its attributes, its way to fail, and its entries in the module.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <exception>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "bindings/buffers.h"
#include "bindings/registry.h"
#include "device/visit.h"
#include "watch/errors.h"

namespace jaxmpi::bindings {

// A custom call made by the Python front's `Operation`, without the token that orders calls.
struct Call {
  Communicator& communicator;
  const Caller& caller;
  std::span<const std::int64_t> attributes;  // the operation's own
  std::span<const Array> operands;
  std::span<const Array> results;

  std::size_t operand_count() const { return operands.size(); }
  std::size_t result_count() const { return results.size(); }
  Array operand(std::size_t index) const { return at(operands, index); }
  Array result(std::size_t index) const { return at(results, index); }

 private:
  static Array at(std::span<const Array> arrays, std::size_t index) {
    if (index >= arrays.size()) fail("array ", index, " of the call is missing");
    return arrays[index];
  }
};

struct Target {
  void (*run)(const Call&);
  // Given arrays in device memory. If there is none, or it returns false, `run` gets copies.
  bool (*run_on_device)(const Call&, device::Visit&);
  std::map<std::string, XLA_FFI_Handler*> entries;  // by "cpu", "cuda" and "sycl"
};

inline std::map<std::string, Target>& targets() {
  static auto& by_name = *new std::map<std::string, Target>;
  return by_name;
}

// An eager program serves every line that calls it, so it sets this as it starts.
inline std::atomic<std::int64_t> eager_place = 0;

ffi::Error report_failure(std::int64_t place, std::string_view what, const std::exception& error);
ffi::Error report_earlier_failure();

// Gives `run` the communicator, the caller and the operation's attributes.
template <class Run>
ffi::Error guarded(std::span<const std::int64_t> numbers, std::string_view what, Run run) {
  if (first_error.is_set()) return report_earlier_failure();
  Caller caller{static_cast<std::uint64_t>(numbers[1]), numbers[2],
                static_cast<std::uint64_t>(numbers[3]), what};
  if (caller.place == 0) caller.place = eager_place.load(std::memory_order_relaxed);
  try {
    run(find_communicator(numbers[0]), caller, numbers.subspan(4));
    return ffi::Error::Success();
  } catch (const std::exception& error) {
    return report_failure(caller.place, what, error);
  }
}

// Whether XLA wants the call run, and not just to be told about the handler.
inline bool is_execution(const XLA_FFI_CallFrame& frame) {
  const auto* extension = frame.extension_start;  // its type has been renamed
  return (extension == nullptr || extension->type != XLA_FFI_Extension_Metadata) &&
         frame.stage == XLA_FFI_ExecutionStage_EXECUTE;
}

XLA_FFI_Error* describe_handler(XLA_FFI_CallFrame* frame);
XLA_FFI_Error* to_xla(const XLA_FFI_CallFrame& frame, const ffi::Error& error);

// Gives `run` the call. XLA's own binding would add a tenth to the time of a small one.
template <class Run>
XLA_FFI_Error* serve(XLA_FFI_CallFrame* frame, Run run) {
  if (!is_execution(*frame)) return describe_handler(frame);
  // Attributes come in the order of their names: "call", then "what".
  const auto& numbers = *static_cast<const XLA_FFI_Array*>(frame->attrs.attrs[0]);
  const auto& what = *static_cast<const XLA_FFI_ByteSpan*>(frame->attrs.attrs[1]);
  const ffi::Error error =
      guarded({static_cast<const std::int64_t*>(numbers.data), numbers.size}, {what.ptr, what.len},
              [&](Communicator& communicator, const Caller& caller, auto attributes) {
                const Arrays arrays(*frame);
                run(Call{communicator, caller, attributes, arrays.operands(), arrays.results()});
              });
  return error.success() ? nullptr : to_xla(*frame, error);
}

XLA_FFI_Error* enter_on_device(const Target& target, device::Platform platform,
                               XLA_FFI_CallFrame* frame);

// A static one of these makes `kRun` the handler of a custom call target, on every platform.
template <void (*kRun)(const Call&)>
class Handler {
 public:
  explicit Handler(const char* name, decltype(Target::run_on_device) run_on_device = nullptr) {
    target = &targets()[name];
    *target = {kRun,
               run_on_device,
               {{"cpu", &entry},
                {"cuda", &device_entry<device::Platform::kCuda>},
                {"sycl", &device_entry<device::Platform::kSycl>}}};
  }

 private:
  static inline Target* target = nullptr;

  template <device::Platform kPlatform>
  static XLA_FFI_Error* device_entry(XLA_FFI_CallFrame* frame) {
    return enter_on_device(*target, kPlatform, frame);
  }

  static XLA_FFI_Error* entry(XLA_FFI_CallFrame* frame) { return serve(frame, kRun); }
};

}  // namespace jaxmpi::bindings
