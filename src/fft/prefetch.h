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
    std::uintptr_t step = 0;
  };

  Prefetcher() = default;
  // All of `rows` is to arrive while `values` values are transformed.
  Prefetcher(std::span<const Rows> rows, const Memories& memories, Index values)
      : rows_(rows), memories_(memories) {
    for (const Rows& some : rows) bytes_per_value_ += some.count * some.bytes;
    bytes_per_value_ /= std::max<Index>(values, 1);
  }

  Cursor& cursor() { return cursor_; }

  // Says how many requests will be made for each value.
  void set_pace(double requests) {
    cursor_.step = std::min<double>(std::ceil(bytes_per_value_ / requests), kCacheLine);
  }

  template <int kRequests>
  void fetch(Cursor& cursor) {
    if (cursor.at >= cursor.stop) [[unlikely]]
      next_row(cursor);
#pragma GCC unroll 8
    for (int request = 0; request < kRequests; ++request, cursor.at += cursor.step) {
      __builtin_prefetch(reinterpret_cast<const void*>(cursor.at), 0,
                         2);  // NOLINT(performance-no-int-to-ptr)
    }
  }

 private:
  void next_row(Cursor& cursor) {
    if (rows_.empty()) {
      cursor = {reinterpret_cast<std::uintptr_t>(this), UINTPTR_MAX, 0};
      bytes_per_value_ = 0;
      return;
    }
    const Rows& rows = rows_.front();
    cursor.at =
        reinterpret_cast<std::uintptr_t>(memories_[rows.memory] + rows.offset + row_ * rows.stride);
    cursor.stop = cursor.at + rows.bytes;
    if (++row_ == rows.count) {
      rows_ = rows_.subspan(1);
      row_ = 0;
    }
  }

  Cursor cursor_;
  std::span<const Rows> rows_;
  Index row_ = 0;
  Memories memories_{};
  double bytes_per_value_ = 0;
};

}  // namespace jaxmpi::fft
