// XLA's buffers, as the library sees them.
#pragma once

#include <cstddef>
#include <span>

#include "base/dtype.h"
#include "xla/ffi/api/ffi.h"

namespace jaxmpi::bindings {

namespace ffi = xla::ffi;

struct Array {
  std::byte* data;
  std::size_t bytes;
  Dtype dtype;
};

Array operand(const ffi::RemainingArgs& operands, std::size_t index);
Array result(const ffi::RemainingRets& results, std::size_t index);

inline std::span<std::int32_t> integers(const Array& array) {
  return {reinterpret_cast<std::int32_t*>(array.data), array.bytes / sizeof(std::int32_t)};
}

void request_huge_pages(const Array& array);

// Call this before writing a result that is not also an operand. A large one is fresh memory, whose
// page faults would cost more than the communication.
inline void prepare_for_writing(const Array& array) {
  if (array.bytes >= std::size_t{4} << 20U) request_huge_pages(array);
}

}  // namespace jaxmpi::bindings
