// Between two nodes, a large collective is one swap of data by their leaders. MPI's own makes it
// with whole messages. Short pieces stay in cache, and one is used while the next ones travel.
#pragma once

#include <cstddef>
#include <cstdint>

#include "collectives/node.h"

namespace jaxmpi {

bool is_swap_of_two_nodes(const Node& node, std::size_t block_bytes);

// Folds the piece's input with what the other leader has `sent`, into the piece's output.
void fold_with_other_node(Turn& turn, const Node& node, const std::byte* sent, const Leaf& piece,
                          Reduction reduction);

// Either may be empty.
void swap_with_other_node(Turn& turn, const Node& node, std::span<const std::byte> ours,
                          std::span<std::byte> theirs);

// The same on both leaders, so that they choose alike.
std::int64_t time_of_both_nodes(Turn& turn, const Node& node, Clock::time_point start);

// Which of the two is quicker depends on the network, so the leaders time both now and then.
template <class Swap, class CallMpi>
void swap_if_quicker(Turn& turn, const Node& node, std::size_t block_bytes, Swap swap,
                     CallMpi call_mpi) {
  if (!is_swap_of_two_nodes(node, block_bytes)) return call_mpi();
  SwapChoice& choice = turn.swap_choice(block_bytes);
  const Clock::time_point start = Clock::now();
  choice.takes_other_way() ? swap() : call_mpi();
  choice.finish_turn([&] { return time_of_both_nodes(turn, node, start); });
}

}  // namespace jaxmpi
