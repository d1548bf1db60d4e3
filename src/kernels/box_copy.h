// Copies between strided boxes, whole or a range of bytes at a time. Nothing here knows a dtype.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace jaxmpi {

// One axis of a box in memory. Strides and offsets count bytes.
struct Extent {
  std::ptrdiff_t count;
  std::ptrdiff_t stride;
};

struct StridedBox {
  std::ptrdiff_t offset = 0;
  std::vector<Extent> extents;  // the slowest first
  std::size_t element_bytes = 1;

  std::size_t bytes() const;
  // The same elements with no gaps between them, from `start` on.
  StridedBox packed(std::ptrdiff_t start) const;
};

// Streamed ones go past the caches, where runs are long enough.
enum class Stores : std::uint8_t { kCached, kStreamed };

// A copy between two boxes that have the same counts and do not overlap.
class BoxCopy {
 public:
  BoxCopy(const StridedBox& from, const StridedBox& to, Stores stores = Stores::kCached);

  std::size_t bytes() const { return bytes_; }
  std::size_t runs() const { return bytes_ == 0 ? 0 : bytes_ / run_; }
  void operator()(const std::byte* from, std::byte* to) const;

  // Copies bytes `begin` to `end` of the box in row-major order. The shifts are added to the boxes'
  // offsets, so that either array may be just a window on the whole.
  void copy_range(const std::byte* from, std::ptrdiff_t from_shift, std::byte* to,
                  std::ptrdiff_t to_shift, std::size_t begin, std::size_t end) const;

  struct Loop {
    std::ptrdiff_t count;
    std::ptrdiff_t from_stride;
    std::ptrdiff_t to_stride;
  };

  // For a device, which runs the same loops. The slowest comes first, and each step is one run.
  std::span<const Loop> loops() const { return loops_; }
  std::size_t run_bytes() const { return run_; }
  std::ptrdiff_t from_offset() const { return from_offset_; }
  std::ptrdiff_t to_offset() const { return to_offset_; }

 private:
  using Kernel = void (*)(const std::byte* from, std::byte* to, Loop outer, Loop inner,
                          std::size_t run);

  void copy_steps(const std::byte* from, std::byte* to, std::size_t level,
                  std::ptrdiff_t count) const;

  std::ptrdiff_t from_offset_;
  std::ptrdiff_t to_offset_;
  std::size_t bytes_;
  std::size_t run_;  // bytes that are contiguous in both boxes
  std::vector<Loop> loops_;
  Kernel kernel_;
  bool streams_;
};

void fill_with_zeros(std::byte* array, const StridedBox& box);

// Boxes of several arrays, laid end to end as one message.
class PackedBoxes {
 public:
  struct Part {
    std::size_t array;
    std::size_t start;  // within the message
    BoxCopy pack;
    BoxCopy unpack;
  };

  void append(std::size_t array, const StridedBox& box, Stores unpacking = Stores::kCached);

  std::size_t bytes() const { return bytes_; }
  std::size_t runs() const { return runs_; }  // of contiguous bytes in the arrays

  // Where the message lies in one of the arrays, or null if it is not one run.
  template <class Byte>
  Byte* only_run(std::span<Byte* const> arrays) const {
    return runs_ == 1 ? arrays[parts_[0].array] + parts_[0].pack.from_offset() : nullptr;
  }

  // `piece` is the stretch of the message that starts at `offset`.
  void pack(std::span<const std::byte* const> arrays, std::size_t offset,
            std::span<std::byte> piece) const;
  void unpack(std::span<std::byte* const> arrays, std::size_t offset,
              std::span<const std::byte> piece) const;

  // Calls `visit(part, begin, end)` with the bytes of each part that a stretch of the message
  // covers.
  template <class Visit>
  void for_each_part(std::size_t offset, std::size_t length, Visit visit) const {
    if (length == 0) return;
    const std::size_t end = offset + length;
    auto part = std::ranges::upper_bound(parts_, offset, {}, &Part::start) - 1;
    for (; part != parts_.end() && part->start < end; ++part) {
      visit(*part, std::max(offset, part->start) - part->start,
            std::min(end - part->start, part->pack.bytes()));
    }
  }

 private:
  std::vector<Part> parts_;
  std::size_t bytes_ = 0;
  std::size_t runs_ = 0;
};

}  // namespace jaxmpi
