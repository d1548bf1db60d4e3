#include "bindings/collective_handler.h"

#include <cstring>

#include "base/error.h"
#include "bindings/handler.h"
#include "bindings/leaves.h"
#include "bindings/tickets.h"
#include "collectives/moves.h"
#include "collectives/reductions.h"

namespace jaxmpi::bindings {
namespace {

using enum Collective;

Operator operator_of(const Call& call) {
  Operator op{static_cast<Reduction>(call.attributes[1]), call.attributes[2] != 0};
  if (call.attributes[3] != 0) op.user_defined = find_user_operator(call.attributes[3]);
  return op;
}

// Attributes: the collective, its reduction, whether that is a mean, a user's operator or 0.
// Operands: an array for each result and then, if the collective has any, its roots or peers.
void run_collective(const Call& call) {
  const auto collective = static_cast<Collective>(call.attributes[0]);
  const Operator op = operator_of(call);

  const std::size_t leaf_count = call.result_count();
  std::span<const std::int32_t> ranks;
  if (call.operand_count() > leaf_count) ranks = integers(call.operand(leaf_count));

  Turn turn(call.communicator, call.caller, ranks);
  const bool rooted = collective == kReduce || collective == kBcast || collective == kGather ||
                      collective == kScatter;
  const int root = rooted ? turn.checked_rank("root", ranks[0]) : 0;

  Leaves leaves(leaf_count);
  for (std::size_t index = 0; index < leaf_count; ++index) {
    const Array input = call.operand(index);
    const Array output = call.result(index);
    std::size_t bytes = input.bytes;
    if (collective == kScatter || collective == kReduceScatter) bytes = output.bytes;
    if (collective == kAlltoall) bytes /= turn.size();
    leaves[index] = {input.data, output.data, bytes, input.dtype};

    if (output.data != input.data) prepare_for_writing(output);
    if (collective != kGather && collective != kScatter) continue;
    if (turn.rank() != root) {
      if (collective == kGather) std::fill_n(output.data, output.bytes, std::byte{0});
    } else if ((collective == kGather ? output : input).bytes != bytes * turn.size()) {
      fail("this program was compiled for a rank other than the root");
    }
  }

  const Payload payload(leaves.all());
  // clang-format off
  switch (collective) {
    case kAllreduce: return allreduce(turn, payload, op);
    case kReduce: return reduce(turn, payload, op, root);
    case kReduceScatter: return reduce_scatter(turn, payload, op);
    case kScan: return scan(turn, payload, op, /*exclusive=*/false);
    case kExclusiveScan: return scan(turn, payload, op, /*exclusive=*/true);
    case kBarrier: return barrier(turn);
    case kBcast: return bcast(turn, payload, root);
    case kAllgather: return allgather(turn, payload);
    case kGather: return gather(turn, payload, root);
    case kScatter: return scatter(turn, payload, root);
    case kAlltoall: return alltoall(turn, payload);
    case kShift: return shift(turn, payload, ranks[0], /*periodic=*/true);
    case kOpenShift: return shift(turn, payload, ranks[0], /*periodic=*/false);
    case kPermute: return permute(turn, payload, ranks);
  }
  // clang-format on
}

// Of the collectives, only allreduce has a non-blocking form.
void start_collective(const Call& call) {
  start_request(call, [&] {
    Turn turn(call.communicator, call.caller);
    Leaves leaves = leaves_to_read(call, call.operand_count() - 1);
    return start_allreduce(turn, Payload(leaves.all()), operator_of(call));
  });
}

void finish_collective(const Call& call) {
  finish_request(call, [&](Ticket ticket) {
    Turn turn = call.communicator.mailbox().requests().turn_to_finish(call.caller, ticket);
    Leaves leaves = leaves_to_write(call, call.result_count() - 1);
    finish_allreduce(turn, ticket, Payload(leaves.all()), operator_of(call));
  });
}

const Handler<start_collective> kStart("jaxmpi_collective_start");
const Handler<finish_collective> kWait("jaxmpi_collective_wait");
const Handler<run_collective> kHandler("jaxmpi_collective");

}  // namespace
}  // namespace jaxmpi::bindings
