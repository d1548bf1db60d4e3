#include "fft/tiling.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/bytes.h"

namespace jaxmpi::fft {
namespace {

// The most lines that an engine transforms at once.
constexpr Index kLanes = 16;

Indices tile_shape(Indices shape, std::span<const int> axes, Index cells) {
  Index longest_line = 1;
  for (const int axis : axes) longest_line = std::max(longest_line, shape[axis]);
  for (int axis = 0; axis < static_cast<int>(shape.size()); ++axis) {
    if (std::ranges::contains(axes, axis)) continue;
    const Index slice = product(shape) / shape[axis];
    const Index lines = slice / longest_line;
    // Few lines should fill whole vectors.
    const Index granule = lines >= 4 * kLanes ? 1 : kLanes / std::gcd(lines, kLanes);
    const Index tiles = divide_up(shape[axis], std::max<Index>((cells + slice / 4) / slice, 1));
    const Index even = divide_up(shape[axis], tiles);
    const Index length = even == 1 && lines >= kLanes ? 1 : round_up(even, granule);
    const Index least = axis + 1 == std::ssize(shape) ? shortest_row(shape[axis]) : 1;
    shape[axis] = std::clamp(length, least, shape[axis]);
    if (shape[axis] > 1 || 2 * slice / 3 <= cells) break;
  }
  return shape;
}

}  // namespace

Index shortest_row(Index block_row) {
  return static_cast<Index>(
      std::bit_floor<std::size_t>(std::clamp<Index>(block_row / 4, 1, kLanes)));
}

std::vector<Box> cut_into_tiles(const Indices& shape, std::span<const int> axes, Index cells) {
  if (product(shape) == 0) return {};
  std::vector<Box> tiles{{Indices(shape.size()), tile_shape(shape, axes, cells)}};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<Box> finer;
    for (Box tile : tiles) {
      for (; tile.start[axis] < shape[axis]; tile.start[axis] += tile.shape[axis]) {
        finer.push_back(tile);
      }
    }
    tiles = std::move(finer);
  }
  return tiles;
}

TileLayout::TileLayout(Index offset, const Indices& shape, std::span<const int> axes,
                       Index cell_bytes)
    : view{kTile, offset, Indices(shape.size()), cell_bytes} {
  const int last = static_cast<int>(shape.size()) - 1;
  std::vector<int> order(shape.size());
  std::ranges::iota(order, 0);
  std::stable_partition(order.begin(), order.end() - 1,
                        [&](int axis) { return std::ranges::contains(axes, axis); });
  Index bytes = cell_bytes;
  for (int place = last; place >= 0; --place) {
    if (place == 0 && std::ranges::contains(axes, order[0]) && bytes > 4 * Index{kCacheLine}) {
      // An odd number of cache lines spreads a line's values over all sets of a cache.
      bytes = (divide_up(bytes, kCacheLine) | 1U) * kCacheLine;
    }
    view.strides[order[place]] = bytes;
    bytes *= shape[order[place]];
  }
  end = offset + round_up(bytes, kCacheLine);
}

Batches::Batches(const View& in, const View& out, const Indices& shape, int axis)
    : in_gap(in.cell_bytes), out_gap(out.cell_bytes), offsets{{in.offset, out.offset}} {
  struct Loop {
    Index count, in, out;
  };
  std::vector<Loop> loops;  // the innermost first
  for (int other = static_cast<int>(shape.size()) - 1; other >= 0; --other) {
    if (other == axis || shape[other] == 1) continue;
    const Loop loop{shape[other], in.strides[other], out.strides[other]};
    const auto continued = std::ranges::find_if(loops, [&](const Loop& inner) {
      return loop.in == inner.count * inner.in && loop.out == inner.count * inner.out;
    });
    if (continued == loops.end()) {
      loops.push_back(loop);
    } else {
      continued->count *= loop.count;
    }
  }
  if (loops.empty()) return;

  const bool side_by_side = loops[0].in == in.cell_bytes && loops[0].count >= kLanes;
  const auto batch =
      side_by_side ? loops.begin() : std::ranges::max_element(loops, {}, &Loop::count);
  count = batch->count;
  in_gap = batch->in;
  out_gap = batch->out;
  loops.erase(batch);
  for (const Loop& loop : loops) {
    const std::size_t inner = offsets.size();
    for (std::size_t index = 0; index < inner * (loop.count - 1); ++index) {
      offsets.emplace_back(offsets[index].first + loop.in, offsets[index].second + loop.out);
    }
  }
}

}  // namespace jaxmpi::fft
