#include "kernels/box_copy.h"

#include <algorithm>
#include <cstring>

#include "base/cache.h"
#include "kernels/instruction_set.h"

namespace jaxmpi {
namespace {

using Loop = BoxCopy::Loop;

// Short runs are moved inline, since a call to memcpy would cost more than the move itself.
template <std::size_t kBytes>
struct ExactRun {
  static void copy(const std::byte* from, std::byte* to, std::size_t /*run*/) {
    std::memcpy(to, from, kBytes);
  }
};

// For kBytes to 2 * kBytes: the head and the tail, which may overlap.
template <std::size_t kBytes>
struct ShortRun {
  static void copy(const std::byte* from, std::byte* to, std::size_t run) {
    std::memcpy(to, from, kBytes);
    std::memcpy(to + run - kBytes, from + run - kBytes, kBytes);
  }
};

struct LongRun {
  static void copy(const std::byte* from, std::byte* to, std::size_t run) {
    cache::copy(to, from, run);
  }
};

struct StreamedRun {
  static constexpr std::size_t kShortest = 4 * kCacheLine;  // only whole lines stream

  static void copy(const std::byte* from, std::byte* to, std::size_t run) {
    cache::stream(to, from, run);
  }
};

// The processor finds no pattern in one short access to each row, and looks few rows ahead.
template <bool kFetches>
void fetch_later_row(const std::byte* from, const std::byte* to, const Loop& rows) {
  constexpr std::ptrdiff_t kRowsAhead = 128;
  if constexpr (kFetches) {
    const bool reads_rows = rows.from_stride >= rows.to_stride;
    __builtin_prefetch(reads_rows ? from + kRowsAhead * rows.from_stride
                                  : to + kRowsAhead * rows.to_stride);
  }
}

template <class Run, bool kFetches>
void copy_runs(const std::byte* from, std::byte* to, Loop outer, Loop inner, std::size_t run) {
  const auto copy = [run](const std::byte* source, std::byte* target, const Loop& rows) {
    fetch_later_row<kFetches>(source, target, rows);
    Run::copy(source, target, run);
  };
  if (inner.count == 2) {  // the two ends of each row
    for (std::ptrdiff_t row = 0; row < outer.count; ++row) {
      const std::byte* source = from + row * outer.from_stride;
      std::byte* target = to + row * outer.to_stride;
      copy(source, target, outer);
      copy(source + inner.from_stride, target + inner.to_stride, outer);
    }
    return;
  }
  for (std::ptrdiff_t row = 0; row < outer.count; ++row) {
    const std::byte* source = from + row * outer.from_stride;
    std::byte* target = to + row * outer.to_stride;
#pragma GCC unroll 4
    for (std::ptrdiff_t column = 0; column < inner.count; ++column) {
      copy(source + column * inner.from_stride, target + column * inner.to_stride, inner);
    }
  }
}

// Skylake's own prefetch has hardly started on such a row when it ends.
bool are_middling_rows(const Loop& rows, std::size_t run) {
  return cache::kIsSkylake && run >= 2 * kCacheLine && run <= 4096 && rows.count > 4;
}

void copy_middling_rows(const std::byte* from, std::byte* to, Loop outer, Loop inner,
                        std::size_t run) {
  constexpr std::size_t kBytesAhead = 2048;
  const auto rows_ahead = static_cast<std::ptrdiff_t>(divide_up(kBytesAhead, run));
  for (std::ptrdiff_t step = 0; step < outer.count; ++step) {
    for (std::ptrdiff_t row = 0; row < inner.count; ++row) {
      const std::byte* source = from + step * outer.from_stride + row * inner.from_stride;
      std::byte* target = to + step * outer.to_stride + row * inner.to_stride;
      const std::ptrdiff_t ahead = std::min(rows_ahead, inner.count - 1 - row);
      const auto copy_line = [&](std::size_t at) {
        cache::fetch_for_reading(source + ahead * inner.from_stride + at, 1);
        cache::fetch_for_writing(target + ahead * inner.to_stride + at, 1);
        cache::copy_line(source + at, target + at);
      };
      for (std::size_t at = 0; at + kCacheLine < run; at += kCacheLine) copy_line(at);
      copy_line(run - kCacheLine);
    }
  }
}

template <bool kFetches, std::size_t kBytes = 1>
auto kernel_for(std::size_t run) {
  if constexpr (kBytes > 64) {
    return &copy_runs<LongRun, false>;
  } else {
    if (run == kBytes) return &copy_runs<ExactRun<kBytes>, kFetches>;
    if (run < 2 * kBytes) return &copy_runs<ShortRun<kBytes>, kFetches>;
    return kernel_for<kFetches, 2 * kBytes>(run);
  }
}

// Whether rows lie a few cache lines apart, and over more memory than a core's own cache holds.
bool is_worth_fetching(std::span<const Loop> loops) {
  const auto stride_of = [](const Loop& loop) {
    return std::max(loop.from_stride, loop.to_stride);
  };
  const bool has_two_ends = loops.size() > 1 && loops.back().count == 2;
  const std::ptrdiff_t stride = stride_of(loops[loops.size() - (has_two_ends ? 2 : 1)]);
  return stride >= 128 && stride < 8192 && loops[0].count * stride_of(loops[0]) >= (1 << 20);
}

void fill_with_zeros(std::byte* start, std::span<const Extent> extents, std::size_t run) {
  if (extents.empty()) {
    std::memset(start, 0, run);
    return;
  }
  for (std::ptrdiff_t index = 0; index < extents.front().count; ++index) {
    fill_with_zeros(start + index * extents.front().stride, extents.subspan(1), run);
  }
}

}  // namespace

std::size_t StridedBox::bytes() const {
  std::size_t total = element_bytes;
  for (const Extent& extent : extents) total *= extent.count;
  return total;
}

StridedBox StridedBox::packed(std::ptrdiff_t start) const {
  StridedBox result{start, extents, element_bytes};
  auto stride = static_cast<std::ptrdiff_t>(element_bytes);
  for (std::size_t axis = extents.size(); axis-- > 0; stride *= extents[axis].count) {
    result.extents[axis].stride = stride;
  }
  return result;
}

BoxCopy::BoxCopy(const StridedBox& from, const StridedBox& to, Stores stores)
    : from_offset_(from.offset),
      to_offset_(to.offset),
      bytes_(from.bytes()),
      run_(from.element_bytes) {
  // From the fastest axis out, an axis that just continues the one inside it joins that one.
  for (std::size_t axis = from.extents.size(); axis-- > 0;) {
    const Loop loop{from.extents[axis].count, from.extents[axis].stride, to.extents[axis].stride};
    if (loop.count == 1) continue;
    const Loop inside = loops_.empty() ? Loop{static_cast<std::ptrdiff_t>(run_), 1, 1} : loops_[0];
    if (loop.from_stride != inside.count * inside.from_stride ||
        loop.to_stride != inside.count * inside.to_stride) {
      loops_.insert(loops_.begin(), loop);
    } else if (loops_.empty()) {
      run_ *= loop.count;
    } else {
      loops_[0].count *= loop.count;
    }
  }
  if (loops_.empty()) loops_.push_back({1, 0, 0});
  const std::size_t run = std::max<std::size_t>(run_, 1);
  kernel_ = is_worth_fetching(loops_) ? kernel_for<true>(run) : kernel_for<false>(run);
  if (are_middling_rows(loops_.back(), run)) {
    kernel_ = compiled_for<&copy_middling_rows>(streaming_instruction_set());
  }
  streams_ = stores == Stores::kStreamed && run >= StreamedRun::kShortest;
  if (streams_) kernel_ = &copy_runs<StreamedRun, false>;
}

// Takes the first `count` steps of loop `level`, each with the whole of the loops inside it.
void BoxCopy::copy_steps(const std::byte* from, std::byte* to, std::size_t level,
                         std::ptrdiff_t count) const {
  const Loop loop{count, loops_[level].from_stride, loops_[level].to_stride};
  if (level + 1 == loops_.size()) {
    kernel_(from, to, {1, 0, 0}, loop, run_);
  } else if (level + 2 == loops_.size()) {
    kernel_(from, to, loop, loops_.back(), run_);
  } else {
    for (std::ptrdiff_t step = 0; step < count; ++step) {
      copy_steps(from + step * loop.from_stride, to + step * loop.to_stride, level + 1,
                 loops_[level + 1].count);
    }
  }
}

void BoxCopy::operator()(const std::byte* from, std::byte* to) const {
  copy_range(from, 0, to, 0, 0, bytes_);
}

void BoxCopy::copy_range(const std::byte* from, std::ptrdiff_t from_shift, std::byte* to,
                         std::ptrdiff_t to_shift, std::size_t begin, std::size_t end) const {
  if (begin == 0 && end == bytes_ && end > 0) {
    copy_steps(from + (from_offset_ + from_shift), to + (to_offset_ + to_shift), 0,
               loops_[0].count);
    begin = end;
  }
  // Each pass goes down to the outermost loop that has whole steps to take from `begin`.
  while (begin < end) {
    std::ptrdiff_t source = from_offset_ + from_shift;
    std::ptrdiff_t target = to_offset_ + to_shift;
    std::size_t step_bytes = bytes_;
    std::size_t within = begin;
    std::size_t copied = 0;
    for (std::size_t level = 0; level < loops_.size() && copied == 0; ++level) {
      const Loop& loop = loops_[level];
      step_bytes /= loop.count;
      const auto step = static_cast<std::ptrdiff_t>(within / step_bytes);
      within %= step_bytes;
      source += step * loop.from_stride;
      target += step * loop.to_stride;
      if (within == 0 && step_bytes <= end - begin) {
        const auto steps = std::min<std::ptrdiff_t>(loop.count - step, (end - begin) / step_bytes);
        copy_steps(from + source, to + target, level, steps);
        copied = steps * step_bytes;
      }
    }
    if (copied == 0) {
      copied = std::min(run_ - within, end - begin);
      const auto skipped = static_cast<std::ptrdiff_t>(within);
      const auto copy = streams_ ? StreamedRun::copy : LongRun::copy;
      copy(from + (source + skipped), to + (target + skipped), copied);
    }
    begin += copied;
  }
  if (streams_) cache::finish_streams();
}

void fill_with_zeros(std::byte* array, const StridedBox& box) {
  if (box.bytes() == 0) return;
  std::span<const Extent> extents = box.extents;
  auto run = static_cast<std::ptrdiff_t>(box.element_bytes);
  for (; !extents.empty() && extents.back().stride == run;
       extents = extents.first(extents.size() - 1)) {
    run *= extents.back().count;
  }
  fill_with_zeros(array + box.offset, extents, run);
}

void PackedBoxes::append(std::size_t array, const StridedBox& box, Stores unpacking) {
  if (box.bytes() == 0) return;
  const StridedBox in_message = box.packed(static_cast<std::ptrdiff_t>(bytes_));
  parts_.push_back({array, bytes_, BoxCopy(box, in_message), BoxCopy(in_message, box, unpacking)});
  bytes_ += box.bytes();
  runs_ += parts_.back().pack.runs();
}

void PackedBoxes::pack(std::span<const std::byte* const> arrays, std::size_t offset,
                       std::span<std::byte> piece) const {
  const auto shift = -static_cast<std::ptrdiff_t>(offset);
  for_each_part(offset, piece.size(), [&](const Part& part, std::size_t begin, std::size_t end) {
    part.pack.copy_range(arrays[part.array], 0, piece.data(), shift, begin, end);
  });
}

void PackedBoxes::unpack(std::span<std::byte* const> arrays, std::size_t offset,
                         std::span<const std::byte> piece) const {
  const auto shift = -static_cast<std::ptrdiff_t>(offset);
  for_each_part(offset, piece.size(), [&](const Part& part, std::size_t begin, std::size_t end) {
    part.unpack.copy_range(piece.data(), shift, arrays[part.array], 0, begin, end);
  });
}

}  // namespace jaxmpi
