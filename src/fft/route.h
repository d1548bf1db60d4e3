// The layouts that a distributed transform passes through, and the axes that it does in each.
#pragma once

#include <span>
#include <vector>

#include "layout/decomposition.h"

namespace jaxmpi::fft {

// Its axes are whole on every rank. `after` differs from `before` only if one of them is real.
struct Stage {
  Decomposition before;
  std::vector<int> axes;  // a real axis comes first; the first and last stage may have none
  Decomposition after;
  int peers = 0;  // about how many ranks each one meets on its way here from the stage before
};

// The forward transform: an exchange lies between each stage and the next. If `real`, the last of
// `axes` is the real one, as in NumPy. It ends on even blocks over `spectral_grid` or, if that is
// empty, wherever is cheapest.
std::vector<Stage> plan_route(const Decomposition& physical, std::span<const int> axes, bool real,
                              std::span<const int> spectral_grid = {});

// The longest block along each axis.
Indices largest_block(const Decomposition& layout);

}  // namespace jaxmpi::fft
