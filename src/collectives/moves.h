// The collectives that move bytes unchanged.
#pragma once

#include <cstdint>
#include <span>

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

// A rank that nobody sends to gets zeros. `pairs` alternates sources and destinations.
void shift(Turn& turn, const Payload& payload, int offset, bool periodic);
void permute(Turn& turn, const Payload& payload, std::span<const std::int32_t> pairs);

}  // namespace jaxmpi
