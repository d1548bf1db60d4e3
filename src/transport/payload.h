// The arrays of one call, seen as a single stream of bytes without being joined.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <optional>
#include <span>

#include "base/bytes.h"
#include "base/cache.h"
#include "base/dtype.h"

namespace jaxmpi {

// An array's input and output, which may be the same memory. Depending on the operation, each holds
// no block, one block, or a block for every rank.
struct Leaf {
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  std::size_t bytes = 0;  // of one block
  Dtype dtype = Dtype::kUint8;
  std::size_t start = 0;  // in the stream; set by Payload

  const std::byte* input_at(int block, std::size_t offset) const {
    return input + block * bytes + offset;
  }
  std::byte* output_at(int block, std::size_t offset) const {
    return output + block * bytes + offset;
  }
};

// The part of one leaf that lies in a range of the stream.
struct Run {
  const Leaf& leaf;
  std::size_t in_leaf;
  std::size_t in_range;
  std::size_t bytes;
};

// Leaves start on a multiple of their element size, so a range whose ends are multiples of 16 never
// splits an element.
class Payload {
 public:
  Payload() = default;
  explicit Payload(Leaf& leaf) : Payload(std::span(&leaf, 1)) {}
  explicit Payload(std::span<Leaf> leaves) : leaves_(leaves) {
    for (Leaf& leaf : leaves) {
      const std::size_t mask = size_of(leaf.dtype) - 1;
      leaf.start = (bytes_ + mask) & ~mask;
      bytes_ = leaf.start + leaf.bytes;
    }
  }

  std::span<const Leaf> leaves() const { return leaves_; }
  std::size_t bytes() const { return bytes_; }
  Range whole() const { return {0, bytes_}; }

  template <class Visit>
  void for_each_run(Range range, Visit visit) const {
    auto leaf = leaves_.begin();
    if (range.begin != 0) {
      leaf = std::partition_point(leaf, leaves_.end(), [&](const Leaf& earlier) {
        return earlier.start + earlier.bytes <= range.begin;
      });
    }
    for (; leaf != leaves_.end() && leaf->start < range.end; ++leaf) {
      const std::size_t begin = std::max(range.begin, leaf->start);
      const std::size_t end = std::min(range.end, leaf->start + leaf->bytes);
      if (begin < end) visit(Run{*leaf, begin - leaf->start, begin - range.begin, end - begin});
    }
  }

  // Nothing, unless all of the range lies in one leaf.
  std::optional<Run> only_run(Range range) const {
    std::optional<Run> only;
    for_each_run(range, [&](const Run& run) {
      if (run.bytes == range.size()) only.emplace(run);
    });
    return only;
  }

  template <class Copy = decltype(cache::copy)>
  void read(int block, Range range, std::byte* to, Copy copy = {}) const {
    for_each_run(range, [&](const Run& run) {
      copy(to + run.in_range, run.leaf.input_at(block, run.in_leaf), run.bytes);
    });
  }

  template <class Copy = decltype(cache::copy)>
  void write(int block, Range range, const std::byte* from, Copy copy = {}) const {
    for_each_run(range, [&](const Run& run) {
      copy(run.leaf.output_at(block, run.in_leaf), from + run.in_range, run.bytes);
    });
  }

  // Copies from our own input to our own output.
  template <class Copy = decltype(cache::copy)>
  void keep(int input_block, int output_block, Range range, Copy copy = {}) const {
    for_each_run(range, [&](const Run& run) {
      const std::byte* from = run.leaf.input_at(input_block, run.in_leaf);
      std::byte* to = run.leaf.output_at(output_block, run.in_leaf);
      if (from != to) copy(to, from, run.bytes);
    });
  }

  void zero(Range range) const {
    for_each_run(range, [](const Run& run) {
      std::memset(run.leaf.output_at(0, run.in_leaf), 0, run.bytes);
    });
  }

 private:
  std::span<const Leaf> leaves_;
  std::size_t bytes_ = 0;
};

}  // namespace jaxmpi
