#include "layout/process_grid.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>

#include "base/error.h"

namespace jaxmpi {
namespace {

using Grid = std::vector<int>;

// A face across the last axis uses one element of each cache line that it touches.
constexpr double kLastAxisFaceCost = 8;

// Falling order, so that of two equally good grids the one that cuts earlier axes comes first.
std::vector<int> divisors_of(int number) {
  std::vector<int> divisors;
  for (int small = 1; small <= number / small; ++small) {
    if (number % small != 0) continue;
    divisors.push_back(small);
    if (small != number / small) divisors.push_back(number / small);
  }
  std::ranges::sort(divisors, std::greater<>());
  return divisors;
}

void complete(Grid& grid, int ranks_left, std::span<const int> wanted, std::vector<Grid>& found) {
  if (wanted.empty()) {
    if (ranks_left == 1) found.push_back(grid);
    return;
  }
  for (const int count : divisors_of(ranks_left)) {
    if (wanted.front() != 0 && wanted.front() != count) continue;
    grid.push_back(count);
    complete(grid, ranks_left / count, wanted.subspan(1), found);
    grid.pop_back();
  }
}

// Lower is better: first the ranks without cells, then the work of the rank with the most.
std::pair<Index, double> cost_of(std::span<const Index> shape, const Grid& grid) {
  Index busy_ranks = 1;
  double volume = 1;
  double surface = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const double longest = std::ceil(static_cast<double>(shape[axis]) / grid[axis]);
    const double face_cost = axis + 1 == shape.size() ? kLastAxisFaceCost : 1;
    busy_ranks *= std::min<Index>(shape[axis], grid[axis]);
    surface = surface * longest + (grid[axis] > 1 ? 2 * face_cost * volume : 0);
    volume *= longest;
  }
  return {-busy_ranks, volume + surface};
}

}  // namespace

std::vector<Grid> candidate_grids(std::span<const Index> shape, int ranks,
                                  std::span<const int> wanted) {
  if (shape.size() != wanted.size()) {
    fail("the grid has ", wanted.size(), " axes but the shape has ", shape.size());
  }
  std::vector<Grid> grids;
  Grid partial;
  complete(partial, ranks, wanted, grids);
  std::ranges::stable_sort(grids, {}, [&](const Grid& grid) { return cost_of(shape, grid); });
  return grids;
}

}  // namespace jaxmpi
