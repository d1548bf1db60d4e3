// How a block is cut into tiles, how a tile lies in memory, and how its lines are batched.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "fft/view.h"
#include "layout/box.h"

namespace jaxmpi::fft {

// The fewest cells that a tile takes of each row. Short rows use only a part of the cache lines
// that they fetch, but a tile should stay within a quarter of the block.
Index shortest_row(Index block_row);

// Boxes of about `cells` cells that cover `shape` and are whole along `axes`, in row-major order.
std::vector<Box> cut_into_tiles(const Indices& shape, std::span<const int> axes, Index cells);

// A tile in a thread's own memory, with its lines along `axes` side by side.
struct TileLayout {
  TileLayout(Index offset, const Indices& shape, std::span<const int> axes, Index cell_bytes);

  View view;
  Index end;
};

// All lines along one axis of a box, as batches of equally spaced lines.
struct Batches {
  Batches(const View& in, const View& out, const Indices& shape, int axis);

  Index count = 1;
  Index in_gap;
  Index out_gap;
  std::vector<std::pair<Index, Index>> offsets;  // of each batch, in and out
};

}  // namespace jaxmpi::fft
