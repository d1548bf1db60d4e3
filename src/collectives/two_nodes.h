// Between two nodes, a large collective is one swap of data by their leaders. MPI's own makes it
// with whole messages. Short pieces stay in cache, and one is used while the next ones travel.
#pragma once

#include <cstddef>

#include "collectives/node.h"

namespace jaxmpi {

bool is_swap_of_two_nodes(const Node& node, std::size_t block_bytes);

// Folds the other leader's output into ours.
void fold_with_other_node(Turn& turn, const Node& node, const Leaf& piece, Reduction reduction);

// Either may be empty.
void swap_with_other_node(Turn& turn, const Node& node, std::span<const std::byte> ours,
                          std::span<std::byte> theirs);

}  // namespace jaxmpi
