// Tells each rank who has rows for it.
#pragma once

#include "transport/turn.h"
#include "uneven/shares.h"

namespace jaxmpi {

// Where the rows that come to this rank go: source after source, from row 0. Across nodes, a rank
// sends a message to each of its peers and joins one barrier. Before they call this again, the
// ranks must meet in a collective that none leaves until all have come.
Shares announce(Turn& turn, const Shares& outgoing);

}  // namespace jaxmpi
