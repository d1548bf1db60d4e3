// The host's copies and reductions, put in the terms of the kernels.
#pragma once

#include <cstddef>

#include "device/device.h"
#include "kernels/box_copy.h"

namespace jaxmpi::device {

// Copies a range of the box, as `BoxCopy::copy_range` does. A null `from` stands for zeros.
void copy_range(Device& device, const BoxCopy& copy, const std::byte* from,
                std::ptrdiff_t from_shift, std::byte* to, std::ptrdiff_t to_shift,
                std::size_t begin, std::size_t end);

template <class Byte>
struct Rows {
  Byte* first;
  std::ptrdiff_t stride;
};

void copy_rows(Device& device, Rows<const std::byte> from, Rows<std::byte> to, int count,
               std::size_t row_bytes);

inline void zero(Device& device, std::byte* to, std::size_t bytes) {
  copy_rows(device, {nullptr, 0}, {to, 0}, 1, bytes);
}

bool can_fold(Dtype dtype, Reduction reduction);

// Combines `count` terms of `bytes` each into `output`, which may be one of them.
void fold(Device& device, Rows<const std::byte> terms, int count, std::byte* output,
          std::size_t bytes, Dtype dtype, Reduction reduction, int divisor = 1);

}  // namespace jaxmpi::device
