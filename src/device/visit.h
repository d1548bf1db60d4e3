// One call's use of the stream that XLA has handed over.
#pragma once

#include <cstddef>
#include <string>

#include "device/device.h"

namespace jaxmpi::device {

// Throws if it cannot be loaded. No SYCL queue can be visited before this.
void load_sycl_module(const std::string& path);

// The device and the pinned memory are kept for later visits to the stream, and are never freed.
class Visit {
 public:
  Visit(Platform platform, void* stream);
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit();

  Device& device() const;

  // Earlier visits may have left copies from it in the stream, so the host must not write to it
  // before it has waited for that.
  std::byte* pinned(std::size_t bytes);

  struct Kept;

 private:
  Kept& kept_;
};

}  // namespace jaxmpi::device
