// What every XLA handler shares: its attributes, its way to fail, and its entry in the module.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "bindings/buffers.h"
#include "bindings/registry.h"
#include "watch/errors.h"

namespace jaxmpi::bindings {

// A custom call made by the Python front's `Operation`. Its last operand and its last result are
// the token that orders calls.
struct Call {
  Communicator& communicator;
  const Caller& caller;
  std::span<const std::int64_t> attributes;  // the operation's own
  ffi::RemainingArgs operands;
  ffi::RemainingRets results;

  std::size_t operand_count() const { return operands.size() - 1; }
  std::size_t result_count() const { return results.size() - 1; }
  Array operand(std::size_t index) const { return bindings::operand(operands, index); }
  Array result(std::size_t index) const { return bindings::result(results, index); }
};

inline std::map<std::string, XLA_FFI_Handler*>& handlers() {
  static std::map<std::string, XLA_FFI_Handler*> by_target;
  return by_target;
}

// An eager program serves every line that calls it, so it sets this as it starts.
inline std::atomic<std::int64_t> eager_place = 0;

ffi::Error report_failure(std::int64_t place, std::string_view what, const std::exception& error);
ffi::Error report_earlier_failure();

// A static one of these makes `kRun` the handler of a custom call target.
template <void (*kRun)(const Call&)>
class Handler {
 public:
  explicit Handler(const char* target) { handlers()[target] = &entry; }

 private:
  static XLA_FFI_Error* entry(XLA_FFI_CallFrame* frame) {
    static auto* handler = ffi::Ffi::Bind()
                               .RemainingArgs()
                               .RemainingRets()
                               .Attr<ffi::Span<const std::int64_t>>("call")
                               .Attr<std::string_view>("what")
                               .To([](auto... arguments) { return run(arguments...); })
                               .release();
    return handler->Call(frame);
  }

  static ffi::Error run(ffi::RemainingArgs operands, ffi::RemainingRets results,
                        ffi::Span<const std::int64_t> call, std::string_view what) {
    if (first_error.is_set()) return report_earlier_failure();
    const std::span<const std::int64_t> numbers(call.begin(), call.size());
    Caller caller{static_cast<std::uint64_t>(numbers[1]), numbers[2],
                  static_cast<std::uint64_t>(numbers[3]), what};
    if (caller.place == 0) caller.place = eager_place.load(std::memory_order_relaxed);
    try {
      kRun({find_communicator(numbers[0]), caller, numbers.subspan(4), operands, results});
      return ffi::Error::Success();
    } catch (const std::exception& error) {
      return report_failure(caller.place, what, error);
    }
  }
};

}  // namespace jaxmpi::bindings
