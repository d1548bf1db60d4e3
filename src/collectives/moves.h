// The collectives that move bytes unchanged.
#pragma once

#include <cstdint>
#include <span>

#include "collectives/node.h"
#include "transport/payload.h"
#include "transport/turn.h"

namespace jaxmpi {

void barrier(Turn& turn);
void bcast(Turn& turn, const Payload& payload, int root);
void allgather(Turn& turn, const Payload& payload);
void alltoall(Turn& turn, const Payload& payload);

// Off the root, these do not touch the side that has a block for each rank.
void gather(Turn& turn, const Payload& payload, int root);
void scatter(Turn& turn, const Payload& payload, int root);

// Each is one rank or none.
struct Partners {
  Ranks target;
  Ranks source;
};

Partners shift_partners(const Turn& turn, int offset, bool periodic);
// `pairs` alternates sources and destinations.
Partners permute_partners(const Turn& turn, std::span<const std::int32_t> pairs);

// A rank that nobody sends to gets zeros.
void pass_along(Turn& turn, const Payload& payload, Partners partners);

}  // namespace jaxmpi
