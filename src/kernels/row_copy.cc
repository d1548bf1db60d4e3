#include "kernels/row_copy.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <type_traits>

namespace jaxmpi {
namespace {

constexpr std::size_t kLargestMove = 64;

// From the side that is const to the other.
template <class Row, class Piece>
[[gnu::always_inline]] inline void copy(Row* row, Piece* piece, std::size_t bytes) {
  if constexpr (std::is_const_v<Row>) {
    std::memcpy(piece, row, bytes);
  } else {
    std::memcpy(row, piece, bytes);
  }
}

// A call of memcpy would cost more than a short row, so that is one move of a fixed size, or two
// that overlap.
template <std::size_t kMove = 1, class Row, class Piece>
void copy_whole_rows(Row* rows, std::size_t row_bytes, std::span<const RowIndex> order,
                     Piece* piece) {
  if constexpr (kMove > kLargestMove) {
    for (const std::size_t index : order) {
      copy(rows + index * row_bytes, piece, row_bytes);
      piece += row_bytes;
    }
  } else if (row_bytes == kMove) {
    for (const std::size_t index : order) {
      copy(rows + index * kMove, piece, kMove);
      piece += kMove;
    }
  } else if (row_bytes < 2 * kMove) {
    const std::size_t second = row_bytes - kMove;
    for (const std::size_t index : order) {
      copy(rows + index * row_bytes, piece, kMove);
      copy(rows + index * row_bytes + second, piece + second, kMove);
      piece += row_bytes;
    }
  } else {
    copy_whole_rows<2 * kMove>(rows, row_bytes, order, piece);
  }
}

template <class Row, class Piece>
void copy_range(Row* rows, std::size_t row_bytes, const RowIndex* order, Range range,
                Piece* piece) {
  if (range.size() == 0) return;
  order += range.begin / row_bytes;
  std::size_t left = range.size();
  if (const std::size_t skipped = range.begin % row_bytes; skipped != 0) {
    const std::size_t bytes = std::min(left, row_bytes - skipped);
    copy(rows + *order++ * row_bytes + skipped, piece, bytes);
    piece += bytes;
    left -= bytes;
  }
  const std::size_t whole = left / row_bytes;
  copy_whole_rows(rows, row_bytes, {order, whole}, piece);
  if (const std::size_t bytes = left % row_bytes; bytes != 0) {
    copy(rows + order[whole] * row_bytes, piece + whole * row_bytes, bytes);
  }
}

}  // namespace

void gather_rows(const std::byte* rows, std::size_t row_bytes, const RowIndex* order, Range range,
                 std::byte* piece) {
  copy_range(rows, row_bytes, order, range, piece);
}

void scatter_rows(std::byte* rows, std::size_t row_bytes, const RowIndex* order, Range range,
                  const std::byte* piece) {
  copy_range(rows, row_bytes, order, range, piece);
}

}  // namespace jaxmpi
