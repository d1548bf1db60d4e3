// Moves rows of several arrays between ranks, with one message for each peer.
#pragma once

#include <cstddef>
#include <span>

#include "transport/turn.h"
#include "uneven/shares.h"

namespace jaxmpi {

// One array's part of every row.
struct Column {
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  std::size_t row_bytes = 0;
};
using Columns = std::span<const Column>;

// `from` is of the inputs and `to` of the outputs. At most one of them has an order.
void move_rows(Turn& turn, Columns columns, const Shares& from, const Shares& to);

void zero_rows(Columns columns, Range rows);

}  // namespace jaxmpi
