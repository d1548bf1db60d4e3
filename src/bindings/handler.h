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

inline auto call_binding() {
  return ffi::Ffi::Bind()
      .RemainingArgs()
      .RemainingRets()
      .Attr<ffi::Span<const std::int64_t>>("call")
      .Attr<std::string_view>("what");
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

  static XLA_FFI_Error* entry(XLA_FFI_CallFrame* frame) {
    static auto* handler =
        call_binding().To([](auto... arguments) { return run(arguments...); }).release();
    return handler->Call(frame);
  }

  static ffi::Error run(ffi::RemainingArgs operands, ffi::RemainingRets results,
                        ffi::Span<const std::int64_t> call, std::string_view what) {
    return guarded({call.begin(), call.size()}, what,
                   [&](Communicator& communicator, const Caller& caller, auto attributes) {
                     const Arrays arrays(operands, results);
                     kRun({communicator, caller, attributes, arrays.operands(), arrays.results()});
                   });
  }
};

}  // namespace jaxmpi::bindings
