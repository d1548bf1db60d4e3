// Arrays as a plan sees them: at an offset in one of a call's buffers, with any strides.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/box_copy.h"
#include "layout/box.h"

namespace jaxmpi::fft {

// Each thread has its own tile and its own scratch for the engine.
enum Memory : std::uint8_t { kInput, kOutput, kWorkspace, kTile, kEngineScratch, kMemoryCount };
using Memories = std::array<std::byte*, kMemoryCount>;

// Equally spaced stretches of memory.
struct Rows {
  Memory memory;
  Index offset;
  Index bytes;
  Index count;
  Index stride;
};

struct View {
  Memory memory;
  Index offset;     // of cell 0, which need not be one that it holds
  Indices strides;  // in bytes
  Index cell_bytes;

  static View row_major(Memory memory, Index offset, std::span<const Index> shape,
                        Index cell_bytes);

  // The same cells, counted from `start`.
  View from(std::span<const Index> start) const;
  StridedBox box(std::span<const Index> shape) const;
  // The same memory as `box`, in any order.
  std::vector<Rows> rows(std::span<const Index> shape) const;
};

// Multiplies real and imaginary parts by their own factors, which are equal if the cells are real.
void multiply(std::byte* array, std::span<const Rows> rows, bool is_double, double real,
              double imag);

}  // namespace jaxmpi::fft
