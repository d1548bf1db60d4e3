// Copies between rows that lie scattered in an array and a stream that holds them one after
// another.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/bytes.h"

namespace jaxmpi {

using RowIndex = std::uint32_t;

// The stream is row `order[0]`, then row `order[1]`, and so on. `piece` holds a range of its bytes,
// which may begin and end within a row.
void gather_rows(const std::byte* rows, std::size_t row_bytes, const RowIndex* order, Range range,
                 std::byte* piece);
void scatter_rows(std::byte* rows, std::size_t row_bytes, const RowIndex* order, Range range,
                  const std::byte* piece);

}  // namespace jaxmpi
