#include "collectives/moves.h"

#include "base/error.h"
#include "collectives/node.h"
#include "collectives/staging.h"
#include "collectives/two_nodes.h"
#include "mpi/pieces.h"
#include "transport/mailbox.h"

namespace jaxmpi {
namespace {

std::span<const int> every_block(Turn& turn) {
  return turn.communicator().flat_topology().ranks_by_node();
}

// For the operations in which each byte crosses the network once, however ranks are grouped.
template <class Function, class... Root>
void move_through_mpi(Turn& turn, const Payload& payload, std::span<const int> inputs,
                      std::span<const int> outputs, const Function& function, Root... root) {
  move_in_pieces(turn, payload, {inputs, outputs, turn.size()}, [&](const Leaf& piece) {
    const auto count = static_cast<int>(piece.bytes);
    const mpi::Handle byte = mpi::library().byte();
    turn.call_mpi(function, piece.input, count, byte, piece.output, count, byte, root...,
                  turn.communicator().everyone());
  });
}

}  // namespace

void pass_along(Turn& turn, const Payload& payload, Partners partners) {
  const auto [target, source] = partners;
  if (Node node(turn); node.is_everyone()) {
    return node.move(payload,
                     {.targets = target, .sources = source, .zero_output = source.size() == 0});
  }
  const auto address = [&](Ranks ranks) {
    return ranks.size() == 0 ? Address{} : Address{ranks.begin, turn.tag()};
  };
  turn.communicator().mailbox().send_and_receive(turn, Channel::kCollective, payload,
                                                 address(target), payload, address(source));
}

void barrier(Turn& turn) {
  Node node(turn);
  if (node.is_everyone()) return node.reduce({}, {}, node.all());
  node.move({}, node.fan_in(0));
  if (node.leads()) turn.call_mpi(mpi::library().barrier, node.leaders());
  node.move({}, node.fan_out(0));
}

void bcast(Turn& turn, const Payload& payload, int root) {
  Node node(turn);
  if (node.is_everyone()) return node.move(payload, node.fan_out(root));

  const int root_node = node.topology().node_of(root);
  const bool near_root = node.topology().node() == root_node;
  const Blocks blocks{turn.rank() == root ? kOneBlock : kNoBlock, kOneBlock};
  move_in_pieces(turn, payload, blocks, [&](Leaf piece) {
    if (near_root) node.move(Payload(piece), node.fan_out(node.topology().node_rank_of(root)));
    const auto swap = [&] {
      const std::span data(piece.output, piece.bytes);
      swap_with_other_node(turn, node, near_root ? data : data.first(0),
                           near_root ? data.first(0) : data);
    };
    const auto call_mpi = [&] {
      turn.call_mpi(mpi::library().bcast, piece.output, static_cast<int>(piece.bytes),
                    mpi::library().byte(), root_node, node.leaders());
    };
    // A short one leaves at once, and a swap would have it wait for its receiver.
    const bool swaps = node.topology().node_count() == 2 && piece.bytes > mpi::kShortPieceBytes;
    if (node.leads()) swaps ? swap() : call_mpi();
    if (!near_root) node.pass_on(piece.output, piece.bytes, node.fan_out(0));
  });
}

void allgather(Turn& turn, const Payload& payload) {
  Node node(turn);
  if (node.is_everyone()) {
    return node.move(payload,
                     {.targets = node.all(), .sources = node.all(), .block_per_source = true});
  }

  const Topology& topology = node.topology();
  const Blocks blocks{kOneBlock, topology.ranks_by_node(), turn.size()};
  move_in_pieces(turn, payload, blocks, [&](const Leaf& piece) {
    Leaf ours{piece.input, piece.output_at(topology.node_start(), 0), piece.bytes};
    const auto collect = [&] {
      Pattern pattern = node.fan_in(0);
      pattern.block_per_source = true;
      node.move(Payload(ours), pattern);
    };
    // Ranks that all have a node to themselves send at once, from their inputs.
    const bool is_alone = topology.node_count() == turn.size();
    if (!is_alone) collect();
    const auto swap = [&] {
      const std::span all(piece.output, piece.bytes * turn.size());
      const std::size_t share = piece.bytes * node.size();
      swap_with_other_node(
          turn, node, {is_alone ? ours.input : ours.output, share},
          topology.node() == 0 ? all.subspan(share) : all.first(all.size() - share));
      if (is_alone) collect();
    };
    const auto call_mpi = [&] {
      const mpi::Library& mpi = mpi::library();
      const auto count = static_cast<int>(piece.bytes);
      const Topology::Shares shares = topology.node_shares(count);
      turn.call_mpi(mpi.allgatherv, is_alone ? ours.input : mpi.in_place(), count, mpi.byte(),
                    piece.output, shares.counts.data(), shares.starts.data(), mpi.byte(),
                    node.leaders());
    };
    if (node.leads()) topology.node_count() == 2 ? swap() : call_mpi();
    node.pass_on(piece.output, piece.bytes * turn.size(), node.fan_out(0));
  });
}

void alltoall(Turn& turn, const Payload& payload) {
  Node node(turn);
  if (node.is_everyone()) {
    return node.move(payload, {.targets = node.all(),
                               .sources = node.all(),
                               .block_per_target = true,
                               .block_per_source = true});
  }
  if (turn.size() > 2) {
    return move_through_mpi(turn, payload, every_block(turn), every_block(turn),
                            mpi::library().alltoall);
  }
  const int other = 1 - turn.rank();
  const Blocks blocks{
      .inputs = every_block(turn), .outputs = every_block(turn), .most = 2, .in_place = true};
  move_in_pieces(turn, payload, blocks, [&](Leaf piece) {
    Payload(piece).keep(turn.rank(), turn.rank(), {0, piece.bytes});
    trade_with_other_node(turn, node, {piece.input_at(other, 0), piece.bytes},
                          piece.output_at(other, 0));
  });
}

void gather(Turn& turn, const Payload& payload, int root) {
  if (Node node(turn); node.is_everyone()) return node.gather(payload, root);
  move_through_mpi(turn, payload, kOneBlock, turn.rank() == root ? every_block(turn) : kNoBlock,
                   mpi::library().gather, root);
}

void scatter(Turn& turn, const Payload& payload, int root) {
  if (Node node(turn); node.is_everyone()) {
    Pattern deal = node.fan_out(root);
    deal.block_per_target = true;
    return node.move(payload, deal);
  }
  move_through_mpi(turn, payload, turn.rank() == root ? every_block(turn) : kNoBlock, kOneBlock,
                   mpi::library().scatter, root);
}

Partners shift_partners(const Turn& turn, int offset, bool periodic) {
  const std::int64_t size = turn.size();
  const auto neighbour = [&](std::int64_t rank) {
    if (rank >= 0 && rank < size) return Ranks::only(static_cast<int>(rank));
    return periodic ? Ranks::only(static_cast<int>((rank % size + size) % size)) : Ranks{};
  };
  const std::int64_t rank = turn.rank();
  return {neighbour(rank + offset), neighbour(rank - offset)};
}

Partners permute_partners(const Turn& turn, std::span<const std::int32_t> pairs) {
  std::vector<bool> seen(2 * static_cast<std::size_t>(turn.size()));
  std::array<Ranks, 2> partners;  // of this rank as a source, and as a destination
  for (std::size_t at = 0; at < pairs.size(); ++at) {
    const int rank = turn.checked_rank("a rank in `pairs`", pairs[at]);
    const std::size_t side = at % 2;
    if (seen[2 * rank + side]) {
      fail("rank ", rank, " is the ", side == 0 ? "source" : "destination", " of two pairs");
    }
    seen[2 * rank + side] = true;
    if (rank == turn.rank()) partners[side] = Ranks::only(pairs[at ^ 1U]);
  }
  return {partners[0], partners[1]};
}

}  // namespace jaxmpi
