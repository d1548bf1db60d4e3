#include "fft/route.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <set>
#include <utility>

#include "base/error.h"

namespace jaxmpi::fft {
namespace {

using Axes = std::set<int, std::greater<>>;  // the innermost first

// A message costs about as much as moving this many more cells.
constexpr double kCellsPerMessage = 2048;

struct Hop {
  Decomposition layout;
  int peers;
};

// The ranks along `emptied` go to `host`.
Hop move_ranks(const Decomposition& layout, std::span<const int> emptied, int host) {
  std::vector<Axis> axes = layout.axes();
  int moved = 1;
  for (const int axis : emptied) {
    moved *= axes[axis].blocks();
    axes[axis] = Axis::even(axes[axis].length(), 1);
  }
  axes[host] = Axis::even(axes[host].length(), axes[host].blocks() * moved);
  return {Decomposition(axes), moved};
}

// Frees one pending axis, as pencils do, or all of them at once, which saves exchanges but meets
// more ranks and needs a longer axis to put them on. `needed`, if any, must be among those freed.
Hop next_hop(const Decomposition& layout, const Axes& pending, int needed) {
  if (layout.ndim() == 1) return {layout.gathered(0), layout.ranks()};
  Hop best{layout, 0};
  double lowest = std::numeric_limits<double>::infinity();
  const auto split_axes = [&](const Decomposition& of, int but) {
    std::vector<int> axes;
    std::ranges::copy_if(pending, std::back_inserter(axes),
                         [&](int axis) { return axis != but && of.axes()[axis].blocks() > 1; });
    return axes;
  };
  for (int host = 0; host < static_cast<int>(layout.ndim()); ++host) {
    const std::vector<int> all = split_axes(layout, host);
    const auto consider = [&](std::span<const int> emptied) {
      if (emptied.empty() || (needed >= 0 && !std::ranges::contains(emptied, needed))) return;
      Hop hop = move_ranks(layout, emptied, host);
      const double exchanges = 1 + split_axes(hop.layout, -1).size();
      // Rows that are cut are slower to copy.
      const double rows = host + 1 == static_cast<int>(layout.ndim()) ? 1.05 : 1;
      const double cost =
          exchanges * (rows * product(largest_block(hop.layout)) + kCellsPerMessage * hop.peers);
      if (cost >= lowest) return;
      lowest = cost;
      best = std::move(hop);
    };
    consider(all);
    for (const int& axis : all) consider({&axis, 1});
  }
  return best;
}

Hop regrid(const Decomposition& layout, std::span<const int> grid) {
  int peers = layout.ranks();
  for (std::size_t axis = 0; axis < grid.size(); ++axis) {
    peers /= std::gcd(grid[axis], layout.axes()[axis].blocks());
  }
  return {Decomposition::even(layout.shape(), grid), peers};
}

// Axes that `grid` leaves whole can wait until the array gets there.
Hop next_hop_towards(std::span<const int> grid, const Decomposition& layout, Axes pending,
                     int needed) {
  if (grid.empty()) return next_hop(layout, pending, needed);
  if (std::ranges::all_of(pending, [&](int axis) { return grid[axis] == 1; })) {
    return regrid(layout, grid);
  }
  std::erase_if(pending, [&](int axis) { return grid[axis] == 1 && axis != needed; });
  return next_hop(layout, pending, needed);
}

Decomposition halved(const Decomposition& layout, int axis) {
  std::vector<Axis> axes = layout.axes();
  const Index modes = axes[axis].length() / 2 + 1;
  const int blocks = axes[axis].blocks();
  axes[axis] = blocks == 1 ? Axis::even(modes, 1) : Axis::held_by(modes, blocks, 0);
  return Decomposition(axes);
}

}  // namespace

Indices largest_block(const Decomposition& layout) {
  Indices shape;
  for (const Axis& axis : layout.axes()) {
    Index& longest = shape.emplace_back(0);
    for (int block = 0; block < axis.blocks(); ++block) {
      longest = std::max(longest, axis.block(block).length());
    }
  }
  return shape;
}

std::vector<Stage> plan_route(const Decomposition& physical, std::span<const int> axes, bool real,
                              std::span<const int> spectral_grid) {
  Axes pending(axes.begin(), axes.end());
  if (pending.empty() || pending.size() != axes.size() || *pending.rbegin() < 0 ||
      *pending.begin() >= static_cast<int>(physical.ndim())) {
    fail("an FFT needs one or more different axes of its array");
  }
  if (!spectral_grid.empty() && spectral_grid.size() != physical.ndim()) {
    fail("the spectral grid of an FFT needs an entry for each axis");
  }
  int real_axis = real ? axes.back() : -1;
  std::vector<Stage> route;
  for (Hop hop{physical, 0};;
       hop = next_hop_towards(spectral_grid, route.back().after, pending, real_axis)) {
    // The only axis of an array has no other to give its ranks to, so one rank takes it all.
    const bool gathered = physical.ndim() == 1 && !route.empty();
    const auto is_whole = [&](int axis) {
      return gathered || hop.layout.axes()[axis].blocks() == 1;
    };
    Stage& stage = route.emplace_back(Stage{hop.layout, {}, hop.layout, hop.peers});
    if (real_axis >= 0) {
      if (!is_whole(real_axis)) continue;
      stage.axes.push_back(real_axis);
      stage.after = halved(stage.before, real_axis);
      pending.erase(std::exchange(real_axis, -1));
    }
    std::ranges::copy_if(pending, std::back_inserter(stage.axes), is_whole);
    std::erase_if(pending, is_whole);
    if (pending.empty()) break;
  }
  if (!spectral_grid.empty()) {
    const Hop last = regrid(route.back().after, spectral_grid);
    if (last.layout != route.back().after) {
      route.push_back({last.layout, {}, last.layout, last.peers});
    }
  }
  return route;
}

}  // namespace jaxmpi::fft
