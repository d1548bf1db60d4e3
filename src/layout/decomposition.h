// Which cells of an array each rank holds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "layout/box.h"

namespace jaxmpi {

// How one axis is cut into blocks. Starts and stops never decrease from one block to the next.
class Axis {
 public:
  static Axis even(Index length, int blocks);  // as numpy.array_split
  static Axis split(std::span<const Index> block_lengths);
  static Axis held_by(Index length, int blocks, int holder);  // the other blocks are empty
  static Axis replicated(Index length, int blocks);           // every block is the whole axis

  Index length() const { return length_; }
  int blocks() const { return blocks_; }
  Interval block(Index index) const;
  // The blocks that start before `cells` stops and stop after it starts. Some may be empty.
  Interval blocks_around(Interval cells) const;

  bool operator==(const Axis&) const = default;

 private:
  friend class Decomposition;
  enum class Rule : std::uint8_t { kEven, kSplit, kHeld, kReplicated };

  Axis(Index length, int blocks, Rule rule, Indices parameters = {});

  Index length_;
  int blocks_;
  Rule rule_;
  Indices parameters_;  // kSplit: where each block starts, then the length; kHeld: the holder
};

// An array cut along every axis, with ranks laid over the blocks in row-major order.
class Decomposition {
 public:
  explicit Decomposition(std::vector<Axis> axes);
  static Decomposition even(std::span<const Index> shape, std::span<const int> grid);

  // The same array, whole on `root` and of length 0 along the first axis elsewhere.
  Decomposition gathered(int root) const;
  // The same array, whole on every rank.
  Decomposition replicated() const;

  std::size_t ndim() const { return axes_.size(); }
  const std::vector<Axis>& axes() const { return axes_; }
  int ranks() const;
  Indices shape() const;
  std::vector<int> grid() const;
  std::vector<int> coordinates(int rank) const;
  Box block(int rank) const;

  // A complete description that is the same on every rank, for a compiled program to carry.
  std::vector<std::int64_t> encode() const;
  static Decomposition decode(std::span<const std::int64_t> words);

  bool operator==(const Decomposition&) const = default;

 private:
  Decomposition with_first_axis(const Axis& first) const;

  std::vector<Axis> axes_;
};

}  // namespace jaxmpi
