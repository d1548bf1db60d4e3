#include "collectives/two_nodes.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/buffer.h"
#include "mpi/pieces.h"

namespace jaxmpi {
namespace {

struct Cut {
  std::size_t piece_bytes;
  std::size_t in_flight;

  std::size_t window_bytes() const { return piece_bytes * in_flight; }
};

constexpr Cut kShortCut{mpi::kShortPieceBytes, mpi::kShortPiecesInFlight};
constexpr Cut kLongCut{mpi::kLongPieceBytes, mpi::kLongPiecesInFlight};

// The shorter side sends empty pieces, which keep the other from running ahead.
// A piece arrives at `room(range)`. Once the same range of ours has left, `use(range)` is called.
template <class Room, class Use>
void swap_pieces(Turn& turn, const Node& node, Cut cut, std::span<const std::byte> ours,
                 std::size_t their_bytes, Room room, Use use) {
  const mpi::Library& mpi = mpi::library();
  const int peer = 1 - node.topology().node();
  const int tag = Communicator::exchange_tag(turn.label());
  const Range outgoing{0, ours.size()};
  const Range incoming{0, their_bytes};
  const std::size_t pieces = divide_up(std::max(ours.size(), their_bytes), cut.piece_bytes);
  std::array<mpi::Request, kShortCut.in_flight> sends;
  std::array<mpi::Request, kShortCut.in_flight> receives;

  turn.lend_arrays();
  turn.prepare_for_collective(node.leaders());
  for (std::size_t piece = 0, next = 0; piece < pieces; ++piece) {
    for (; next < std::min(pieces, piece + cut.in_flight); ++next) {
      const Range in = incoming.piece(next, cut.piece_bytes);
      const Range out = outgoing.piece(next, cut.piece_bytes);
      mpi.isend(ours.data() + out.begin, static_cast<int>(out.size()), mpi.byte(), peer, tag,
                node.leaders(), sends[next % sends.size()].start());
      mpi.irecv(room(in), static_cast<int>(in.size()), mpi.byte(), peer, tag, node.leaders(),
                receives[next % sends.size()].start());
    }
    const std::size_t index = piece % sends.size();
    turn.wait([&] { return sends[index].done() && receives[index].done(); });
    use(incoming.piece(piece, cut.piece_bytes));
  }
}

// Which cut is quicker depends on the network, so the leaders time `swap(cut)` now and then. They
// add up their times, and so choose alike.
template <class Swap>
void with_quicker_cut(Turn& turn, const Node& node, std::size_t bytes, Cut usual, Swap swap) {
  if (bytes <= kShortCut.piece_bytes) return swap(kShortCut);
  SwapChoice& choice = turn.swap_choice(bytes);
  const Clock::time_point start = Clock::now();
  swap(choice.takes_other_way() ? kShortCut : usual);
  choice.finish_turn([&] {
    const std::int64_t ours = std::chrono::nanoseconds(Clock::now() - start).count();
    std::int64_t theirs = 0;
    swap_with_other_node(turn, node, std::as_bytes(std::span(&ours, 1)),
                         std::as_writable_bytes(std::span(&theirs, 1)));
    return ours + theirs;
  });
}

// Pieces arrive in a buffer that stays in cache, so `use(range, piece)` may overwrite ours.
template <class Use>
void swap_through_window(Turn& turn, const Node& node, std::span<const std::byte> ours, Use use) {
  with_quicker_cut(turn, node, ours.size(), kLongCut, [&](Cut cut) {
    Buffer buffer;
    std::byte* window = buffer.reserve(std::min(ours.size(), cut.window_bytes()));
    const auto room = [&](Range range) { return window + range.begin % cut.window_bytes(); };
    swap_pieces(turn, node, cut, ours, ours.size(), room,
                [&](Range range) { use(range, room(range)); });
  });
}

void swap_directly(Turn& turn, const Node& node, Cut usual, std::span<const std::byte> ours,
                   std::span<std::byte> theirs) {
  const auto room = [&](Range range) { return theirs.data() + range.begin; };
  with_quicker_cut(turn, node, std::max(ours.size(), theirs.size()), usual, [&](Cut cut) {
    swap_pieces(turn, node, cut, ours, theirs.size(), room, [](Range) {});
  });
}

}  // namespace

void fold_with_other_node(Turn& turn, const Node& node, const std::byte* sent, const Leaf& piece,
                          Reduction reduction) {
  const ReduceKernel kernel = reduce_kernel(piece.dtype, reduction);
  swap_through_window(turn, node, {sent, piece.bytes}, [&](Range range, const std::byte* theirs) {
    std::array terms{theirs, theirs};
    // In one order on both nodes, for the same bits.
    terms[node.topology().node()] = piece.input + range.begin;
    kernel(terms, piece.output + range.begin, count_of(piece.dtype, range.size()), 1);
  });
}

void swap_with_other_node(Turn& turn, const Node& node, std::span<const std::byte> ours,
                          std::span<std::byte> theirs) {
  const std::size_t bytes = std::max(ours.size(), theirs.size());
  const Cut usual{mpi::piece_bytes(bytes, /*is_answered=*/false), mpi::kLongPiecesInFlight};
  swap_directly(turn, node, usual, ours, theirs);
}

void trade_with_other_node(Turn& turn, const Node& node, std::span<const std::byte> ours,
                           std::byte* theirs) {
  // The other leader may be working in place, so both keep to the window's cut.
  if (ours.data() != theirs)
    return swap_directly(turn, node, kLongCut, ours, {theirs, ours.size()});
  swap_through_window(turn, node, ours, [&](Range range, const std::byte* piece) {
    cache::copy(theirs + range.begin, piece, range.size());
  });
}

}  // namespace jaxmpi
