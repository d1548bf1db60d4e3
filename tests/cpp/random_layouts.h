// Random layouts, and a slow, plain statement of which cells their blocks hold.
#pragma once

#include <random>
#include <utility>
#include <vector>

#include "layout/plan.h"
#include "layout/process_grid.h"

namespace jaxmpi {

using Grid = std::vector<int>;
inline constexpr Index kWall = -2;

inline Indices unravel(Index flat, const Indices& shape) {
  Indices cell(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; flat /= shape[axis]) {
    cell[axis] = flat % shape[axis];
  }
  return cell;
}

inline Index ravel(const Indices& start, const Indices& cell, const Indices& shape) {
  Index flat = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    flat = flat * shape[axis] + start[axis] + cell[axis];
  }
  return flat;
}

// The place in the whole array that each cell of a padded block mirrors, worked out cell by cell.
inline Indices expected_cells(const Decomposition& layout, int rank, const Halo& halo) {
  const Indices whole = layout.shape();
  Box padded = layout.block(rank);
  for (std::size_t axis = 0; axis < whole.size(); ++axis) {
    padded.start[axis] -= halo.widths[axis];
    padded.shape[axis] += 2 * halo.widths[axis];
  }
  Indices result;
  for (Index flat = 0; flat < padded.volume(); ++flat) {
    Indices cell = unravel(flat, padded.shape);
    bool inside = true;
    for (std::size_t axis = 0; axis < whole.size(); ++axis) {
      cell[axis] += padded.start[axis];
      if (halo.periodic[axis]) cell[axis] = (cell[axis] % whole[axis] + whole[axis]) % whole[axis];
      inside = inside && cell[axis] >= 0 && cell[axis] < whole[axis];
    }
    result.push_back(inside ? ravel(Indices(whole.size(), 0), cell, whole) : kWall);
  }
  return result;
}

class RandomLayouts {
 public:
  int between(int low, int high) { return std::uniform_int_distribution(low, high)(engine_); }

  std::pair<Indices, Halo> shape_and_halo(int longest) {
    Indices shape(between(1, 3));
    Halo halo;
    for (Index& length : shape) {
      length = between(0, longest);
      halo.widths.push_back(between(0, 1) * between(1, 5));
      halo.periodic.push_back(length > 0 && between(0, 1) == 1);
    }
    return {shape, halo};
  }

  Decomposition decomposition(const Indices& shape, int ranks) {
    const std::vector<Grid> grids = candidate_grids(shape, ranks, Grid(shape.size(), 0));
    const Grid& grid = grids[between(0, static_cast<int>(grids.size()) - 1)];
    std::vector<Axis> axes;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      Indices lengths(grid[axis], 0);
      for (Index cell = 0; cell < shape[axis]; ++cell) ++lengths[between(0, grid[axis] - 1)];
      axes.push_back(between(0, 1) == 0 ? Axis::split(lengths)
                                        : Axis::even(shape[axis], grid[axis]));
    }
    const Decomposition result(axes);
    return between(0, 5) == 0 ? result.gathered(between(0, ranks - 1)) : result;
  }

 private:
  std::mt19937 engine_{7};
};

}  // namespace jaxmpi
