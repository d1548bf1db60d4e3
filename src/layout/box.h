// Ranges of cells along one axis, and boxes of cells.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

namespace jaxmpi {

using Index = std::int64_t;
using Indices = std::vector<Index>;  // one for each axis

inline Index product(std::span<const Index> values) {
  return std::accumulate(values.begin(), values.end(), Index{1}, std::multiplies<>());
}

// The cells from `start` up to but not including `stop`.
struct Interval {
  Index start = 0;
  Index stop = 0;

  Index length() const { return std::max<Index>(stop - start, 0); }
  bool empty() const { return stop <= start; }
  Interval shifted(Index by) const { return {start + by, stop + by}; }
  Interval widened(Index by) const { return {start - by, stop + by}; }
  Interval intersect(Interval other) const {
    return {std::max(start, other.start), std::min(stop, other.stop)};
  }
  bool operator==(const Interval&) const = default;
};

struct Box {
  Indices start;
  Indices shape;

  Index volume() const { return product(shape); }
  bool operator==(const Box&) const = default;
};

}  // namespace jaxmpi
