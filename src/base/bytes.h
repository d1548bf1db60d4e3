// Byte counts and ranges.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace jaxmpi {

inline constexpr std::size_t kCacheLine = 64;

constexpr std::size_t divide_up(std::size_t value, std::size_t step) {
  return (value + step - 1) / step;
}
constexpr std::size_t round_up(std::size_t value, std::size_t step) {
  return divide_up(value, step) * step;
}
constexpr std::size_t round_down(std::size_t value, std::size_t step) {
  return value / step * step;
}

template <class T>
T read_as(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

struct Range {
  std::size_t begin = 0;
  std::size_t end = 0;

  constexpr std::size_t size() const { return end - begin; }

  // The `index`th of consecutive pieces of `step` bytes: the last is short, those past it empty.
  constexpr Range piece(std::size_t index, std::size_t step) const {
    const std::size_t first = std::min(end, begin + index * step);
    return {first, std::min(end, first + step)};
  }

  // An empty range has one piece, so that ranks with nothing to say still meet.
  constexpr std::size_t piece_count(std::size_t step) const {
    return size() <= step ? 1 : divide_up(size(), step);
  }
};

}  // namespace jaxmpi
