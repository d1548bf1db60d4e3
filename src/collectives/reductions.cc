#include "collectives/reductions.h"

#include <vector>

#include "collectives/node.h"
#include "collectives/staging.h"
#include "collectives/two_nodes.h"
#include "mpi/operators.h"
#include "transport/mailbox.h"

namespace jaxmpi {
namespace {

// In a node's scan each rank reads all before it, which MPI's tree beats on larger nodes.
constexpr int kMostRanksInNodeScan = 8;
constexpr std::size_t kWidestElement = 16;

// A user's operator may not commute, and only MPI can apply it.
Node node_for(Turn& turn, const Operator& op) { return Node(turn, op.user_defined.has_value()); }

bool stays_on(const Node& node, const Operator& op) {
  return node.is_everyone() && !op.user_defined;
}

Fold fold_of(const Turn& turn, const Operator& op) {
  return {op.reduction, op.mean ? turn.size() : 1};
}

// A piece in MPI's terms.
struct Typed {
  Typed(const Leaf& piece, const Operator& how)
      : count(static_cast<int>(count_of(piece.dtype, piece.bytes))),
        type(mpi::library().datatype(piece.dtype)),
        op(how.user_defined ? *how.user_defined : mpi::operator_for(piece.dtype, how.reduction)) {}

  int count;
  mpi::Handle type;
  mpi::Handle op;
};

void reduce_to_leader(Node& node, Leaf piece, const Operator& op) {
  node.reduce(Payload(piece), {op.reduction}, Ranks::only(0));
}

// Enough for all pieces, each aligned. Only the last piece of a dtype can need padding.
std::size_t bytes_in_reduction(const Payload& payload) {
  std::size_t bytes = 0;
  for (const Leaf& leaf : payload.leaves()) {
    const Dtype dtype = is_narrow_float(leaf.dtype) ? Dtype::kFloat32 : leaf.dtype;
    bytes += count_of(leaf.dtype, leaf.bytes) * size_of(dtype) + kWidestElement;
  }
  return bytes;
}

// Then each rank sends its whole input to all others, which takes a single step.
bool goes_directly(const Turn& turn, const Payload& payload, const Operator& op) {
  constexpr int kMostRanks = 8;
  constexpr std::size_t kMostBytes = 16UZ << 10U;
  return !op.user_defined &&
         (turn.size() <= 2 || (turn.size() <= kMostRanks && payload.bytes() <= kMostBytes));
}

void send_to_everyone(Turn& turn, const Payload& payload, Request& request) {
  request.keep(payload, (turn.rank() + 1) % turn.size());
  for (int peer = 0; peer < turn.size(); ++peer) {
    if (peer == turn.rank()) continue;
    request.receive_in_collective(turn, peer);
    request.send_in_collective(turn, peer, payload.bytes());
  }
}

void fold_from_everyone(const Turn& turn, const Payload& payload, Fold fold,
                        const Request& request) {
  std::vector<const std::byte*> terms;
  for (const Claim& claim : request.claims) terms.push_back(claim.letter.front().cargo.data());
  terms.insert(terms.begin() + turn.rank(), request.memory.front().data());
  fold_range(payload, payload.whole(), terms, 0, fold);
}

}  // namespace

void allreduce(Turn& turn, const Payload& payload, const Operator& op) {
  Node node = node_for(turn, op);
  const Fold fold = fold_of(turn, op);
  if (stays_on(node, op)) return node.reduce(payload, fold, node.all());

  reduce_in_pieces(turn, payload, {kOneBlock, kOneBlock}, fold.divisor, [&](const Leaf& piece) {
    const bool swaps = node.topology().node_count() == 2 && !op.user_defined;
    const bool sends_input = swaps && node.size() == 1;
    if (!sends_input) reduce_to_leader(node, piece, op);
    if (node.leads() && swaps) {
      Leaf ours = piece;
      if (!sends_input) ours.input = piece.output;
      fold_with_other_node(turn, node, ours.input, ours, op.reduction);
    } else if (node.leads()) {
      const auto [count, type, mpi_op] = Typed(piece, op);
      turn.call_mpi(mpi::library().allreduce, mpi::library().in_place(), piece.output, count, type,
                    mpi_op, node.leaders());
    }
    node.pass_on(piece.output, piece.bytes, node.fan_out(0));
  });
}

Ticket start_allreduce(Turn& turn, const Payload& payload, const Operator& op) {
  return turn.communicator().mailbox().requests().start(turn, [&](Request& request) {
    if (goes_directly(turn, payload, op)) return send_to_everyone(turn, payload, request);
    std::byte* kept = request.allocate(bytes_in_reduction(payload));
    std::vector<std::pair<std::byte*, Typed>> pieces;
    reduce_in_pieces(turn, payload, {kOneBlock, kNoBlock}, 1, [&](const Leaf& piece) {
      cache::copy(kept, piece.input, piece.bytes);
      pieces.emplace_back(kept, Typed(piece, op));
      kept += round_up(piece.bytes, kWidestElement);
    });
    request.handshake = turn.begin_handshake();
    request.launch = [pieces = std::move(pieces),
                      everyone = turn.communicator().everyone()](Request& started) {
      for (const auto& [data, typed] : pieces) {
        mpi::library().allreduce.start(mpi::library().in_place(), data, typed.count, typed.type,
                                       typed.op, everyone, started.collectives.new_request());
      }
    };
  });
}

void finish_allreduce(Turn& turn, Ticket ticket, const Payload& payload, const Operator& op) {
  const Request request = turn.communicator().mailbox().requests().finish(turn, ticket);
  if (goes_directly(turn, payload, op))
    return fold_from_everyone(turn, payload, fold_of(turn, op), request);
  const std::byte* kept = request.memory.front().data();
  const int divisor = fold_of(turn, op).divisor;
  reduce_in_pieces(turn, payload, {kNoBlock, kOneBlock}, divisor, [&](const Leaf& piece) {
    cache::copy(piece.output, kept, piece.bytes);
    kept += round_up(piece.bytes, kWidestElement);
  });
}

void reduce(Turn& turn, const Payload& payload, const Operator& op, int root) {
  Node node = node_for(turn, op);
  const Fold fold = fold_of(turn, op);
  if (stays_on(node, op)) return node.reduce(payload, fold, Ranks::only(root));

  const int root_node = node.topology().node_of(root);
  const int root_in_node = node.topology().node_rank_of(root);
  const bool near_root = node.topology().node() == root_node;
  const Blocks blocks{kOneBlock, turn.rank() == root ? kOneBlock : kNoBlock};
  reduce_in_pieces(turn, payload, blocks, fold.divisor, [&](const Leaf& piece) {
    const bool sends_input = node.size() == 1 && !near_root;
    if (!sends_input) reduce_to_leader(node, piece, op);
    if (node.leads()) {
      const auto [count, type, mpi_op] = Typed(piece, op);
      const std::byte* sum = sends_input ? piece.input : piece.output;
      turn.call_mpi(mpi::library().reduce, near_root ? mpi::library().in_place() : sum,
                    near_root ? piece.output : nullptr, count, type, mpi_op, root_node,
                    node.leaders());
    }
    if (near_root && root_in_node != 0) {
      node.pass_on(piece.output, piece.bytes,
                   {.targets = node.leads() ? Ranks::only(root_in_node) : Ranks{},
                    .sources = turn.rank() == root ? Ranks::only(0) : Ranks{}});
    }
  });
  if (turn.rank() != root) payload.zero(payload.whole());
}

void reduce_scatter(Turn& turn, const Payload& payload, const Operator& op) {
  Node node = node_for(turn, op);
  const Fold fold = fold_of(turn, op);
  if (stays_on(node, op)) {
    return node.fold(payload, {node.all(), node.all(), /*block_per_target=*/true}, fold);
  }

  const Topology& topology = node.topology();
  const Blocks blocks{topology.ranks_by_node(), kOneBlock, turn.size(),
                      /*scratch=*/node.size() > 1};
  reduce_in_pieces(turn, payload, blocks, fold.divisor, [&](const Leaf& piece) {
    if (turn.size() == 2 && !op.user_defined) {
      const Leaf ours{piece.input_at(topology.node(), 0), piece.output, piece.bytes, piece.dtype};
      return fold_with_other_node(turn, node, piece.input_at(1 - topology.node(), 0), ours,
                                  op.reduction);
    }
    auto* all_blocks = const_cast<std::byte*>(piece.input);
    reduce_to_leader(node, {all_blocks, all_blocks, piece.bytes * turn.size(), piece.dtype}, op);
    if (node.leads()) {
      const auto [count, type, mpi_op] = Typed(piece, op);
      turn.call_mpi(mpi::library().reduce_scatter, all_blocks, piece.output,
                    topology.node_shares(count).counts.data(), type, mpi_op, node.leaders());
    }
    Pattern deal = node.fan_out(0);
    deal.block_per_target = true;
    node.pass_on(piece.output, piece.bytes, deal);
  });
}

void scan(Turn& turn, const Payload& payload, const Operator& op, bool exclusive) {
  Node node = node_for(turn, op);
  if (stays_on(node, op) && node.size() <= kMostRanksInNodeScan) {
    const int self = exclusive ? 0 : 1;
    const Pattern upwards{{node.rank() + 1 - self, node.size()}, {0, node.rank() + self}};
    return node.fold(payload, upwards, {op.reduction});
  }

  reduce_in_pieces(turn, payload, {kOneBlock, kOneBlock}, 1, [&](const Leaf& piece) {
    const mpi::Library& mpi = mpi::library();
    const auto [count, type, mpi_op] = Typed(piece, op);
    turn.call_mpi(exclusive ? mpi.exscan : mpi.scan,
                  piece.input == piece.output ? mpi.in_place() : piece.input, piece.output, count,
                  type, mpi_op, turn.communicator().everyone());
  });
  if (exclusive && turn.rank() == 0) Node(turn, /*alone=*/true).fold(payload, {}, {op.reduction});
}

}  // namespace jaxmpi
