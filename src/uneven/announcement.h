// Tells each rank who has rows for it.
#pragma once

#include <cstddef>
#include <optional>

#include "transport/turn.h"
#include "uneven/shares.h"

namespace jaxmpi {

struct Announced {
  Shares incoming;           // where the rows that come go: source after source, from row 0
  bool all_is_well = false;  // no rank has failed or lacks room; the same on all ranks
};

// A rank that has failed has no `capacity`. Unless all is well, which a large job cannot tell, the
// ranks must then meet in a collective that none leaves until all have come.
Announced announce(Turn& turn, const Shares& outgoing, std::optional<std::size_t> capacity);

}  // namespace jaxmpi
