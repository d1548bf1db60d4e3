#include "bindings/collective_handler.h"

#include <algorithm>

#include "base/error.h"
#include "bindings/handler.h"
#include "bindings/leaves.h"
#include "bindings/tickets.h"
#include "collectives/moves.h"
#include "collectives/reductions.h"
#include "device/launches.h"
#include "links/collectives.h"
#include "links/notes.h"

namespace jaxmpi::bindings {
namespace {

using enum Collective;

// Attributes: the collective, its reduction, whether that is a mean, a user's operator or 0, and
// the root or the offset if that is a constant.
// Operands: an array for each result and then, if the collective has any others, its root or peers.
Collective collective_of(const Call& call) { return static_cast<Collective>(call.attributes[0]); }

Operator operator_of(const Call& call) {
  Operator op{static_cast<Reduction>(call.attributes[1]), call.attributes[2] != 0};
  if (call.attributes[3] != 0) op.user_defined = find_user_operator(call.attributes[3]);
  return op;
}

// `read(operand)` gives the integers of an operand.
template <class Read>
std::span<const std::int32_t> ranks_of(const Call& call, std::int32_t& room, Read read) {
  if (call.operand_count() > call.result_count()) return read(call.operands.back());
  if (call.attributes.size() == 4) return {};
  room = static_cast<std::int32_t>(call.attributes[4]);
  return {&room, 1};
}

int root_of(Collective collective, const Turn& turn, std::span<const std::int32_t> ranks) {
  const bool rooted = collective == kReduce || collective == kBcast || collective == kGather ||
                      collective == kScatter;
  return rooted ? turn.checked_rank("root", ranks[0]) : 0;
}

std::size_t block_bytes(Collective collective, const Array& input, const Array& output, int size) {
  if (collective == kScatter || collective == kReduceScatter) return output.bytes;
  return collective == kAlltoall ? input.bytes / size : input.bytes;
}

// `start(output, stays_zero)` is called for each result that is not its operand.
template <class Start>
void take_leaves(const Call& call, const Turn& turn, int root, Leaves& leaves, Start start) {
  const Collective collective = collective_of(call);
  for (std::size_t index = 0; index < call.result_count(); ++index) {
    const Array input = call.operand(index);
    const Array output = call.result(index);
    const std::size_t bytes = block_bytes(collective, input, output, turn.size());
    leaves[index] = {input.data, output.data, bytes, input.dtype};

    if (output.data != input.data) start(output, collective == kGather && turn.rank() != root);
    if ((collective == kGather || collective == kScatter) && turn.rank() == root &&
        (collective == kGather ? output : input).bytes != bytes * turn.size()) {
      fail("this program was compiled for a rank other than the root");
    }
  }
}

void run_collective(const Call& call) {
  const Collective collective = collective_of(call);
  const Operator op = operator_of(call);
  std::int32_t constant = 0;
  const std::span<const std::int32_t> ranks = ranks_of(call, constant, integers);

  Turn turn(call.communicator, call.caller, ranks);
  const int root = root_of(collective, turn, ranks);
  Leaves leaves(call.result_count());
  take_leaves(call, turn, root, leaves, [](const Array& output, bool stays_zero) {
    prepare_for_writing(output);
    if (stays_zero) std::fill_n(output.data, output.bytes, std::byte{0});
  });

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
    case kShift:
    case kOpenShift: return pass_along(turn, payload, shift_partners(turn, ranks[0], collective == kShift));
    case kPermute: return pass_along(turn, payload, permute_partners(turn, ranks));
  }
  // clang-format on
}

// Up to this size, one visit to the host is quicker than a link's waits for the device.
constexpr std::size_t kLargestCopiedBytes = 32UZ << 10U;
// Ranks take turns on such a GPU, for all but copies to and from the host. A turn takes long.
constexpr std::size_t kLargestCopiedOnSharedGpu = 1UZ << 20U;

// This and the next give the same answer on all ranks.
bool has_device_form(const Call& call) {
  const Collective collective = collective_of(call);
  if (collective == kBarrier || collective == kScan || collective == kExclusiveScan) return false;
  if (collective != kAllreduce && collective != kReduce && collective != kReduceScatter)
    return true;
  const Operator op = operator_of(call);
  return !op.user_defined && std::ranges::all_of(call.results, [&](const Array& array) {
    return device::can_fold(array.dtype, op.reduction);
  });
}

bool is_worth_a_link(const Call& call, const links::Choice& choice) {
  const int size = call.communicator.size();
  std::size_t bytes = 0;
  for (std::size_t index = 0; index < call.result_count(); ++index) {
    bytes += block_bytes(collective_of(call), call.operand(index), call.result(index), size);
  }
  const std::size_t largest_copied =
      choice.is_a_gpu_shared() ? kLargestCopiedOnSharedGpu : kLargestCopiedBytes;
  return bytes > largest_copied || size == 1 || choice.is_forced() ||
         choice.link()->is_asynchronous();
}

std::span<const std::int32_t> fetch(const Array& ranks, device::Visit& visit) {
  std::byte* copy = visit.pinned(ranks.bytes);
  visit.device().to_host(copy, ranks.data, ranks.bytes);
  visit.device().finish();
  return integers({copy, ranks.bytes, ranks.dtype});
}

void run_on_link(const links::Passage& passage, const Call& call, const Payload& payload, int root,
                 std::span<const std::int32_t> ranks) {
  const Turn& turn = passage.turn;
  const Collective collective = collective_of(call);
  const Operator op = operator_of(call);
  const Fold fold{op.reduction, op.mean ? turn.size() : 1};
  const Ranks all{0, turn.size()};
  const Ranks all_if_root = turn.rank() == root ? all : Ranks{};
  constexpr bool kBlockPerTarget = true;
  // clang-format off
  switch (collective) {
    case kAllreduce: return reduce(passage, payload, fold, all);
    case kReduce: return reduce(passage, payload, fold, Ranks::only(root));
    case kReduceScatter: return reduce_scatter(passage, payload, fold);
    case kBcast: return bcast(passage, payload, root);
    case kAllgather: return move_blocks(passage, payload, {all, all});
    case kGather: return move_blocks(passage, payload, {Ranks::only(root), all_if_root});
    case kScatter: return move_blocks(passage, payload, {all_if_root, Ranks::only(root), kBlockPerTarget});
    case kAlltoall: return move_blocks(passage, payload, {all, all, kBlockPerTarget});
    case kPermute: return pass_along(passage, payload, permute_partners(turn, ranks));
    default: return pass_along(passage, payload, shift_partners(turn, ranks[0], collective == kShift));
  }
  // clang-format on
}

bool run_collective_on_device(const Call& call, device::Visit& visit) {
  // Before anything that depends on the call, so that a mistake is reported as it is on the host.
  links::Choice* choice = links::Choice::of(call.communicator, call.caller, visit.device());
  if (choice == nullptr || !has_device_form(call) || !is_worth_a_link(call, *choice)) return false;

  std::int32_t constant = 0;
  const std::span<const std::int32_t> ranks =
      ranks_of(call, constant, [&](const Array& operand) { return fetch(operand, visit); });
  Turn turn(call.communicator, links::on_link(call.caller), ranks);
  const int root = root_of(collective_of(call), turn, ranks);
  const links::Passage passage(turn, visit.device(), *choice);
  Leaves leaves(call.result_count());
  take_leaves(call, turn, root, leaves, [&](const Array& output, bool stays_zero) {
    if (stays_zero) device::zero(passage.device, output.data, output.bytes);
  });
  links::meet(turn);
  run_on_link(passage, call, Payload(leaves.all()), root, ranks);
  return true;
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

const Handler<start_collective> kCollectiveStart("jaxmpi_collective_start");
const Handler<finish_collective> kCollectiveWait("jaxmpi_collective_wait");
const Handler<run_collective> kAnyCollective("jaxmpi_collective", run_collective_on_device);

}  // namespace
}  // namespace jaxmpi::bindings
