// The collectives that combine values. Results are the same on every rank and in every run.
#pragma once

#include <optional>

#include "kernels/reduce.h"
#include "transport/payload.h"
#include "transport/requests.h"
#include "transport/turn.h"

namespace jaxmpi {

struct Operator {
  Reduction reduction = Reduction::kSum;
  bool mean = false;
  std::optional<mpi::Handle> user_defined{};  // replaces the two above
};

void allreduce(Turn& turn, const Payload& payload, const Operator& op);
void reduce(Turn& turn, const Payload& payload, const Operator& op, int root);
void reduce_scatter(Turn& turn, const Payload& payload, const Operator& op);
void scan(Turn& turn, const Payload& payload, const Operator& op, bool exclusive);

// An allreduce in two halves, of which the first reads the inputs and the second writes the
// outputs.
Ticket start_allreduce(Turn& turn, const Payload& payload, const Operator& op);
void finish_allreduce(Turn& turn, Ticket ticket, const Payload& payload, const Operator& op);

}  // namespace jaxmpi
