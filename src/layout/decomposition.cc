#include "layout/decomposition.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace jaxmpi {
namespace {

// The first of 0, ..., count - 1 for which `holds` is true, given that it then stays true.
template <class Predicate>
Index first_where(Index count, Predicate holds) {
  Index low = 0;
  Index high = count;
  while (low < high) {
    const Index middle = std::midpoint(low, high);
    if (holds(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

}  // namespace

Axis::Axis(Index length, int blocks, Rule rule, Indices parameters)
    : length_(length), blocks_(blocks), rule_(rule), parameters_(std::move(parameters)) {
  if (length < 0) fail("an axis has length ", length, "; it must be 0 or more");
  if (blocks < 1) fail("an axis is cut into ", blocks, " blocks; it needs at least 1");
}

Axis Axis::even(Index length, int blocks) { return {length, blocks, Rule::kEven}; }

Axis Axis::split(std::span<const Index> block_lengths) {
  Indices starts{0};
  for (const Index length : block_lengths) {
    if (length < 0) fail("a block has length ", length, "; it must be 0 or more");
    starts.push_back(starts.back() + length);
  }
  // Equal cuts get one description, however they were asked for.
  Axis regular = even(starts.back(), static_cast<int>(block_lengths.size()));
  for (int index = 0; index < regular.blocks(); ++index) {
    if (regular.block(index).start != starts[index]) {
      return {regular.length(), regular.blocks(), Rule::kSplit, std::move(starts)};
    }
  }
  return regular;
}

Axis Axis::held_by(Index length, int blocks, int holder) {
  if (holder < 0 || holder >= blocks) {
    fail("the root is ", holder, "; it must be from 0 to ", blocks - 1);
  }
  return {length, blocks, Rule::kHeld, {holder}};
}

Axis Axis::replicated(Index length, int blocks) { return {length, blocks, Rule::kReplicated}; }

Interval Axis::block(Index index) const {
  switch (rule_) {
    case Rule::kEven: {
      const Index shorter = length_ / blocks_;
      const Index longer_blocks = length_ % blocks_;
      const Index start = index * shorter + std::min(index, longer_blocks);
      return {start, start + shorter + (index < longer_blocks ? 1 : 0)};
    }
    case Rule::kSplit:
      return {parameters_[index], parameters_[index + 1]};
    case Rule::kHeld:
      return {index > parameters_[0] ? length_ : 0, index >= parameters_[0] ? length_ : 0};
    case Rule::kReplicated:
      break;
  }
  return {0, length_};
}

Interval Axis::blocks_around(Interval cells) const {
  return {first_where(blocks_, [&](Index index) { return block(index).stop > cells.start; }),
          first_where(blocks_, [&](Index index) { return block(index).start >= cells.stop; })};
}

Decomposition::Decomposition(std::vector<Axis> axes) : axes_(std::move(axes)) {
  if (axes_.empty()) fail("a decomposition needs at least one axis");
}

Decomposition Decomposition::even(std::span<const Index> shape, std::span<const int> grid) {
  if (shape.size() != grid.size()) {
    fail("the grid has ", grid.size(), " axes but the shape has ", shape.size());
  }
  std::vector<Axis> axes;
  axes.reserve(shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    axes.push_back(Axis::even(shape[axis], grid[axis]));
  }
  return Decomposition(std::move(axes));
}

Decomposition Decomposition::with_first_axis(const Axis& first) const {
  Decomposition result = even(shape(), std::vector<int>(ndim(), 1));
  result.axes_.front() = first;
  return result;
}

Decomposition Decomposition::gathered(int root) const {
  return with_first_axis(Axis::held_by(axes_.front().length(), ranks(), root));
}

Decomposition Decomposition::replicated() const {
  return with_first_axis(Axis::replicated(axes_.front().length(), ranks()));
}

int Decomposition::ranks() const {
  int count = 1;
  for (const Axis& axis : axes_) count *= axis.blocks();
  return count;
}

Indices Decomposition::shape() const {
  Indices result(ndim());
  std::ranges::transform(axes_, result.begin(), &Axis::length);
  return result;
}

std::vector<int> Decomposition::grid() const {
  std::vector<int> result(ndim());
  std::ranges::transform(axes_, result.begin(), &Axis::blocks);
  return result;
}

std::vector<int> Decomposition::coordinates(int rank) const {
  if (rank < 0 || rank >= ranks()) {
    fail("the rank is ", rank, "; it must be from 0 to ", ranks() - 1);
  }
  std::vector<int> result(ndim());
  for (std::size_t axis = ndim(); axis-- > 0;) {
    result[axis] = rank % axes_[axis].blocks();
    rank /= axes_[axis].blocks();
  }
  return result;
}

Box Decomposition::block(int rank) const {
  const std::vector<int> place = coordinates(rank);
  Box box;
  for (std::size_t axis = 0; axis < ndim(); ++axis) {
    const Interval cells = axes_[axis].block(place[axis]);
    box.start.push_back(cells.start);
    box.shape.push_back(cells.length());
  }
  return box;
}

std::vector<std::int64_t> Decomposition::encode() const {
  std::vector<std::int64_t> words;
  for (const Axis& axis : axes_) {
    words.insert(words.end(), {axis.length_, axis.blocks_, static_cast<std::int64_t>(axis.rule_),
                               std::ssize(axis.parameters_)});
    words.insert(words.end(), axis.parameters_.begin(), axis.parameters_.end());
  }
  return words;
}

Decomposition Decomposition::decode(std::span<const std::int64_t> words) {
  const auto take = [&words](std::size_t count) {
    if (count > words.size()) fail("the description of a decomposition is cut short");
    return std::exchange(words, words.subspan(count)).first(count);
  };
  std::vector<Axis> axes;
  while (!words.empty()) {
    const auto head = take(4);
    const auto parameters = take(head[3]);
    axes.push_back(Axis(head[0], static_cast<int>(head[1]), static_cast<Axis::Rule>(head[2]),
                        {parameters.begin(), parameters.end()}));
  }
  return Decomposition(std::move(axes));
}

}  // namespace jaxmpi
