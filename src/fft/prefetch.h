// Asks for memory a little at a time in the midst of arithmetic, so that the two overlap.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "base/bytes.h"
#include "fft/view.h"

namespace jaxmpi::fft {

class Prefetcher {
 public:
  Prefetcher() = default;
  // All of `rows` is to arrive while `values` values are transformed.
  Prefetcher(std::span<const Rows> rows, const Memories& memories, Index values)
      : rows_(rows), memories_(memories) {
    for (const Rows& some : rows)
      lines_per_value_ += some.count * divide_up(some.bytes, kCacheLine);
    lines_per_value_ /= std::max<Index>(values, 1);
  }

  double lines_per_value() const { return lines_per_value_; }

  void fetch(int lines) {
    if (at_ >= stop_ && !next_row()) return;
    for (int line = 0; line < lines; ++line, at_ += kCacheLine) __builtin_prefetch(at_, 0, 2);
  }

 private:
  bool next_row() {
    if (rows_.empty()) return false;
    const Rows& rows = rows_.front();
    at_ = memories_[rows.memory] + rows.offset + row_ * rows.stride;
    stop_ = at_ + rows.bytes;
    if (++row_ == rows.count) {
      rows_ = rows_.subspan(1);
      row_ = 0;
    }
    return true;
  }

  const std::byte* at_ = nullptr;
  const std::byte* stop_ = nullptr;
  std::span<const Rows> rows_;
  Index row_ = 0;
  Memories memories_{};
  double lines_per_value_ = 0;
};

}  // namespace jaxmpi::fft
