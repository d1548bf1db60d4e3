// The uneven collectives in which every rank knows every rank's count of rows.
#pragma once

#include <cstdint>
#include <span>

#include "uneven/rows.h"

namespace jaxmpi {

using Counts = std::span<const std::int64_t>;

void allgatherv(Turn& turn, Columns columns, Counts counts);

// Off the root, these do not touch the side that has all rows.
void gatherv(Turn& turn, Columns columns, Counts counts, int root);
void scatterv(Turn& turn, Columns columns, Counts counts, int root);

}  // namespace jaxmpi
