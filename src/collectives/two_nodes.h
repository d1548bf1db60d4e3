// Between two nodes, a collective is one swap of data by their leaders. MPI's own makes it with
// whole messages. Pieces stay in cache, and one is used while the next ones travel.
#pragma once

#include <cstddef>
#include <span>

#include "collectives/node.h"

namespace jaxmpi {

// Folds the piece's input with what the other leader has `sent`, into the piece's output.
void fold_with_other_node(Turn& turn, const Node& node, const std::byte* sent, const Leaf& piece,
                          Reduction reduction);

// Either may be empty. They do not overlap.
void swap_with_other_node(Turn& turn, const Node& node, std::span<const std::byte> ours,
                          std::span<std::byte> theirs);

// The same for equal sizes, where `theirs` may be the same memory as `ours`.
void trade_with_other_node(Turn& turn, const Node& node, std::span<const std::byte> ours,
                           std::byte* theirs);

}  // namespace jaxmpi
