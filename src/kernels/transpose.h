// Transposes matrices in this rank's memory.
#pragma once

#include <cstddef>

namespace jaxmpi {

// Row-major, one after another.
struct Matrices {
  std::size_t count;
  std::size_t rows;
  std::size_t columns;
  std::size_t cell_bytes;  // 1, 2, 4, 8 or 16
};

// The arrays do not overlap. It uses at most `threads`.
void transpose(const Matrices& matrices, const std::byte* from, std::byte* to, int threads);

}  // namespace jaxmpi
