#include "collectives/two_nodes.h"

#include <algorithm>
#include <array>

#include "base/buffer.h"
#include "mpi/pieces.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kPieceBytes = mpi::kShortPieceBytes;
constexpr std::size_t kPiecesInFlight = mpi::kShortPiecesInFlight;
constexpr std::size_t kSmallestSwap = 32UZ << 10U;

// The shorter side sends empty pieces, which keep the other from running ahead.
// A piece arrives at `room(range)`. Once the same range of ours has left, `use(range)` is called.
template <class Room, class Use>
void swap(Turn& turn, const Node& node, std::span<const std::byte> ours, std::size_t their_bytes,
          Room room, Use use) {
  const mpi::Library& mpi = mpi::library();
  const int peer = 1 - node.topology().node();
  const int tag = Communicator::exchange_tag(turn.label());
  const Range outgoing{0, ours.size()};
  const Range incoming{0, their_bytes};
  const std::size_t pieces = divide_up(std::max(ours.size(), their_bytes), kPieceBytes);
  std::array<mpi::Request, kPiecesInFlight> sends;
  std::array<mpi::Request, kPiecesInFlight> receives;

  turn.lend_arrays();
  turn.prepare_for_collective(node.leaders());
  for (std::size_t piece = 0, next = 0; piece < pieces; ++piece) {
    for (; next < std::min(pieces, piece + kPiecesInFlight); ++next) {
      const Range in = incoming.piece(next, kPieceBytes);
      const Range out = outgoing.piece(next, kPieceBytes);
      mpi.irecv(room(in), static_cast<int>(in.size()), mpi.byte(), peer, tag, node.leaders(),
                receives[next % kPiecesInFlight].start());
      mpi.isend(ours.data() + out.begin, static_cast<int>(out.size()), mpi.byte(), peer, tag,
                node.leaders(), sends[next % kPiecesInFlight].start());
    }
    const std::size_t index = piece % kPiecesInFlight;
    turn.wait([&] { return receives[index].done() && sends[index].done(); });
    use(incoming.piece(piece, kPieceBytes));
  }
}

}  // namespace

bool is_swap_of_two_nodes(const Node& node, std::size_t block_bytes) {
  return node.topology().node_count() == 2 && block_bytes >= kSmallestSwap;
}

void fold_with_other_node(Turn& turn, const Node& node, const std::byte* sent, const Leaf& piece,
                          Reduction reduction) {
  constexpr std::size_t kWindow = kPiecesInFlight * kPieceBytes;
  const ReduceKernel kernel = reduce_kernel(piece.dtype, reduction);
  Buffer buffer;
  std::byte* window = buffer.reserve(kWindow);
  const auto room = [&](Range range) { return window + range.begin % kWindow; };
  swap(turn, node, {sent, piece.bytes}, piece.bytes, room, [&](Range range) {
    std::array<const std::byte*, 2> terms{room(range), room(range)};
    // In one order on both nodes, for the same bits.
    terms[node.topology().node()] = piece.input + range.begin;
    kernel(terms, piece.output + range.begin, count_of(piece.dtype, range.size()), 1);
  });
}

void swap_with_other_node(Turn& turn, const Node& node, std::span<const std::byte> ours,
                          std::span<std::byte> theirs) {
  const auto room = [&](Range range) { return theirs.data() + range.begin; };
  swap(turn, node, ours, theirs.size(), room, [](Range) {});
}

std::int64_t time_of_both_nodes(Turn& turn, const Node& node, Clock::time_point start) {
  const std::int64_t ours = std::chrono::nanoseconds(Clock::now() - start).count();
  std::int64_t theirs = 0;
  swap_with_other_node(turn, node, std::as_bytes(std::span(&ours, 1)),
                       std::as_writable_bytes(std::span(&theirs, 1)));
  return ours + theirs;
}

}  // namespace jaxmpi
