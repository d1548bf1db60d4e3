#include "kernels/transpose.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "base/bytes.h"
#include "base/cache.h"
#include "base/error.h"
#include "base/pipeline.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kBytesPerTask = 1UZ << 20U;

// Strides are often powers of two, which put a column's cells in one set of a cache. So a tile is
// copied out a row at a time, and only that copy is read by columns.
template <std::size_t kCell, bool kStreams>
class Tiles {
 public:
  Tiles(const Matrices& matrices, const std::byte* from, std::byte* to)
      : rows_{0, matrices.rows},
        columns_{0, matrices.columns},
        down_(divide_up(matrices.rows, kHeight)),
        across_(divide_up(matrices.columns, kWidth)),
        from_(from),
        to_(to) {}

  std::size_t in_a_matrix() const { return down_ * across_; }
  static constexpr std::size_t bytes() { return kHeight * kWidth * kCell; }

  void transpose(std::size_t number) const {
    const std::size_t start = number / in_a_matrix() * rows_.end * columns_.end;
    number %= in_a_matrix();
    // The short side is the inner loop, so that the other array is swept once, from end to end.
    const bool is_tall = down_ >= across_;
    const Range rows = rows_.piece(is_tall ? number / across_ : number % down_, kHeight);
    const Range columns = columns_.piece(is_tall ? number % across_ : number / down_, kWidth);

    const auto row_at = [&](std::size_t row) {
      return from_ + (start + (rows.begin + row) * columns_.end + columns.begin) * kCell;
    };
    const auto place_of = [&](std::size_t column) {
      return to_ + (start + (columns.begin + column) * rows_.end + rows.begin) * kCell;
    };

    std::array<std::byte, kHeight * kPitch> tile;
    for (std::size_t row = 0; row < rows.size(); ++row) {
      if (kStreams && row + kRowsAhead < rows.size()) {
        cache::fetch_for_reading(row_at(row + kRowsAhead), columns.size() * kCell);
      }
      std::memcpy(&tile[row * kPitch], row_at(row), columns.size() * kCell);
    }
    const auto gather = [&](std::size_t column, std::byte* line) {
      for (std::size_t row = 0; row < rows.size(); ++row) {
        std::memcpy(line + row * kCell, &tile[row * kPitch + column * kCell], kCell);
      }
    };
    for (std::size_t column = 0; column < columns.size(); ++column) {
      if constexpr (kStreams) {
        std::array<std::byte, kHeight * kCell> line;
        gather(column, line.data());
        cache::stream(place_of(column), line.data(), rows.size() * kCell);
      } else {
        if (column + kColumnsAhead < columns.size()) {
          cache::fetch_for_writing(place_of(column + kColumnsAhead), rows.size() * kCell);
        }
        gather(column, place_of(column));
      }
    }
  }

 private:
  // Streamed lines need no neighbours, so the tile is shaped for long reads.
  static constexpr std::size_t kHeight = kStreams && kCell >= 4 ? 32 : 64;
  static constexpr std::size_t kWidth = kStreams ? 128 : 64;
  static constexpr std::size_t kRowsAhead = 2;
  static constexpr std::size_t kColumnsAhead = 4;
  static constexpr std::size_t kPitch = kWidth * kCell + kCacheLine;

  Range rows_;
  Range columns_;
  std::size_t down_;
  std::size_t across_;
  const std::byte* from_;
  std::byte* to_;
};

template <std::size_t kCell, bool kStreams>
void transpose_tiles(const Matrices& matrices, const std::byte* from, std::byte* to, int threads) {
  const Tiles<kCell, kStreams> tiles(matrices, from, to);
  const Range all{0, matrices.count * tiles.in_a_matrix()};
  const std::size_t per_task = kBytesPerTask / tiles.bytes();
  const auto run = [&](std::size_t task, int /*thread*/) {
    const Range part = all.piece(task, per_task);
    for (std::size_t number = part.begin; number < part.end; ++number) tiles.transpose(number);
    if (kStreams) cache::finish_streams();
  };
  run_pipeline(all.piece_count(per_task), threads, run, [](std::size_t, int) {});
}

template <std::size_t kCell>
void transpose_cells(const Matrices& matrices, const std::byte* from, std::byte* to, int threads) {
  const std::size_t column_bytes = matrices.rows * kCell;
  const bool has_whole_lines =
      (reinterpret_cast<std::uintptr_t>(to) | column_bytes) % kCacheLine == 0;
  const std::size_t bytes = matrices.count * matrices.columns * column_bytes;
  if (has_whole_lines && cache::is_worth_streaming(2 * bytes / threads)) {
    return transpose_tiles<kCell, true>(matrices, from, to, threads);
  }
  transpose_tiles<kCell, false>(matrices, from, to, threads);
}

}  // namespace

void transpose(const Matrices& matrices, const std::byte* from, std::byte* to, int threads) {
  // clang-format off
  switch (matrices.cell_bytes) {
    case 1: return transpose_cells<1>(matrices, from, to, threads);
    case 2: return transpose_cells<2>(matrices, from, to, threads);
    case 4: return transpose_cells<4>(matrices, from, to, threads);
    case 8: return transpose_cells<8>(matrices, from, to, threads);
    case 16: return transpose_cells<16>(matrices, from, to, threads);
    default: fail("cells of ", matrices.cell_bytes, " bytes cannot be transposed");
  }
  // clang-format on
}

}  // namespace jaxmpi
