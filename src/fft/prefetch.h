// Asks for memory a little at a time in the midst of arithmetic, so that the two overlap.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/bytes.h"
#include "fft/view.h"

namespace jaxmpi::fft {

class Prefetcher {
 public:
  // A loop works on a copy, which stays in registers.
  struct Cursor {
    std::uintptr_t at = 0;
    std::uintptr_t stop = 0;
  };

  Prefetcher() = default;
  // All of `rows` is to arrive while `values` values are transformed.
  Prefetcher(std::span<const Rows> rows, const Memories& memories, Index values)
      : rows_(rows), memories_(memories) {
    // A row that starts within a cache line reaches into one more.
    std::size_t lines = 0;
    for (const Rows& some : rows) lines += some.count * (some.bytes / kCacheLine + 1);
    lines_per_value_ = static_cast<double>(lines) / std::max<Index>(values, 1);
  }

  Cursor& cursor() { return cursor_; }

  // Says how many values are transformed for each one that `lines_for` is told of.
  void set_pace(double values) { pace_ = std::min(lines_per_value_ * values, kQuickestPace); }

  Index lines_for(Index values) const { return static_cast<Index>(std::ceil(values * pace_)); }

  void fetch(Cursor& cursor, Index lines) {
#pragma GCC unroll 1
    for (; lines > 0; --lines, cursor.at += kCacheLine) {
      if (cursor.at >= cursor.stop && !next_row(cursor)) [[unlikely]]
        return;
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(cursor.at), 0, 2);
    }
  }

 private:
  static constexpr double kQuickestPace = 2;  // more would stall the arithmetic

  bool next_row(Cursor& cursor) {
    if (rows_.empty()) {
      pace_ = lines_per_value_ = 0;
      return false;
    }
    const Rows& rows = rows_.front();
    const auto start =
        reinterpret_cast<std::uintptr_t>(memories_[rows.memory] + rows.offset + row_ * rows.stride);
    cursor = {round_down(start, kCacheLine), start + rows.bytes};
    if (++row_ == rows.count) {
      rows_ = rows_.subspan(1);
      row_ = 0;
    }
    return true;
  }

  Cursor cursor_;
  std::span<const Rows> rows_;
  Index row_ = 0;
  Memories memories_{};
  double lines_per_value_ = 0;
  double pace_ = 0;
};

}  // namespace jaxmpi::fft
