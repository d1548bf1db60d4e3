#include "bindings/handler.h"

#include <thread>

#include "watch/watch.h"

namespace jaxmpi::bindings {

ffi::Error report_failure(std::int64_t place, std::string_view what, const std::exception& error) {
  if (dynamic_cast<const mpi::Failure*>(&error) != nullptr && Watch::get() != nullptr) {
    // The likely cause is that ranks disagree, which the watch is about to say far better.
    std::this_thread::sleep_for(std::chrono::seconds(3));
  }
  const std::string message = site_at(site_index(what, place)).text() + ": " + error.what();
  first_error.set(message);
  return {ffi::ErrorCode::kAborted, "jaxmpi: " + message};
}

ffi::Error report_earlier_failure() {
  return {ffi::ErrorCode::kAborted,
          "jaxmpi: an earlier call has failed, and jm.flush() has yet to raise its error: " +
              first_error.get()};
}

XLA_FFI_Error* describe_handler(XLA_FFI_CallFrame* frame) {
  static auto* blank = ffi::Ffi::Bind().To([] { return ffi::Error::Success(); }).release();
  return blank->Call(frame);
}

XLA_FFI_Error* to_xla(const XLA_FFI_CallFrame& frame, const ffi::Error& error) {
  return ffi::internal::CreateError(frame.api, error);
}

}  // namespace jaxmpi::bindings
