// What every XLA handler shares: its attributes, its way to fail, and its entry in the module.
#pragma once

#include <cstdint>
#include <exception>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "bindings/buffers.h"
#include "bindings/registry.h"

namespace jaxmpi::bindings {

// A custom call made by the Python front's `Operation`. Its last operand and its last result are
// the token that orders calls.
struct Call {
  Communicator& communicator;
  std::uint64_t signature;                   // of what all ranks must agree on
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
    try {
      const std::span<const std::int64_t> attributes(call.begin(), call.size());
      kRun({find_communicator(attributes[0]), static_cast<std::uint64_t>(attributes[1]),
            attributes.subspan(2), operands, results});
      return ffi::Error::Success();
    } catch (const std::exception& error) {
      const std::string message = "jaxmpi: " + std::string(what) + ": " + error.what();
      remember_error(message);
      return {ffi::ErrorCode::kAborted, message};
    }
  }
};

}  // namespace jaxmpi::bindings
