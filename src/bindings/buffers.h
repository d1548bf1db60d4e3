// XLA's buffers, as the library sees them.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "base/pages.h"
#include "xla/ffi/api/ffi.h"

namespace jaxmpi::bindings {

namespace ffi = xla::ffi;

struct Array {
  std::byte* data;
  std::size_t bytes;
  Dtype dtype;
};

// Those of one custom call, without the token that may be its last operand and last result.
class Arrays {
 public:
  explicit Arrays(const XLA_FFI_CallFrame& frame);
  Arrays(const Arrays&) = delete;
  Arrays& operator=(const Arrays&) = delete;

  std::span<const Array> operands() const { return operands_; }
  std::span<const Array> results() const { return results_; }

 private:
  std::array<Array, 8> few_;  // an allocation would be a tenth of the cost of a small call
  std::vector<Array> many_;
  std::span<const Array> operands_;
  std::span<const Array> results_;
};

inline std::span<std::int32_t> integers(const Array& array) {
  return {reinterpret_cast<std::int32_t*>(array.data), array.bytes / sizeof(std::int32_t)};
}

// For a result that is not also an operand.
inline void prepare_for_writing(const Array& array) {
  jaxmpi::prepare_for_writing(array.data, array.bytes);
}

}  // namespace jaxmpi::bindings
