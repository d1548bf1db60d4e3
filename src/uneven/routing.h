// The uneven collectives in which a rank knows only where its own rows go. If one rank's arguments
// are bad, or its result is too short, every rank throws before a row has moved.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "uneven/rows.h"

namespace jaxmpi {

struct Routing {
  std::size_t rows;      // of the side that is sent, with its padding
  std::size_t capacity;  // of the side that is received
  bool backward;         // the adjoint: received rows go back to where they came from
};

// `received` gets a count for each rank.
void alltoallv(Turn& turn, Columns columns, const Routing& routing,
               std::span<const std::int32_t> counts, std::span<std::int32_t> received);

// Gives the number of rows received.
std::size_t route(Turn& turn, Columns columns, const Routing& routing,
                  std::span<const std::int32_t> destinations);

}  // namespace jaxmpi
