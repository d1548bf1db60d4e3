// How many ranks to put along each axis.
#pragma once

#include <span>
#include <vector>

#include "layout/box.h"

namespace jaxmpi {

// Every grid of `ranks` ranks that has the entries of `wanted`, where 0 leaves the choice open.
// The most promising comes first: ranks are kept busy, blocks are equal, and faces are small.
std::vector<std::vector<int>> candidate_grids(std::span<const Index> shape, int ranks,
                                              std::span<const int> wanted);

}  // namespace jaxmpi
