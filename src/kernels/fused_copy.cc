#include "kernels/fused_copy.h"

#include <cstring>

#include "base/bytes.h"
#include "kernels/instruction_set.h"

namespace jaxmpi {
namespace {

using HalfLine [[gnu::vector_size(kCacheLine / 2), gnu::aligned(1), gnu::may_alias]] = char;

template <class... Targets>
void copy_line(const std::byte* from, Targets... targets) {
  const HalfLine low = reinterpret_cast<const HalfLine*>(from)[0];
  const HalfLine high = reinterpret_cast<const HalfLine*>(from)[1];
  for (std::byte* to : {targets...}) {
    reinterpret_cast<HalfLine*>(to)[0] = low;
    reinterpret_cast<HalfLine*>(to)[1] = high;
  }
}

void to_both(std::byte* near, std::byte* far, const std::byte* from, std::size_t bytes) {
  constexpr std::size_t kDistance = 1024;
  std::size_t at = 0;
  for (; at + kCacheLine <= bytes; at += kCacheLine) {
    __builtin_prefetch(from + at + kDistance);
    __builtin_prefetch(far + at + kDistance);
    copy_line(from + at, near + at, far + at);
  }
  std::memcpy(near + at, from + at, bytes - at);
  std::memcpy(far + at, from + at, bytes - at);
}

void looking_ahead(std::byte* to, const std::byte* from, std::size_t bytes, std::size_t distance) {
  constexpr std::size_t kLinesPerFetch = 3;  // more fetches would hold up the copy's own
  constexpr int kToSecondLevel = 2;
  std::size_t at = 0;
  for (std::size_t line = 0; at + kCacheLine <= bytes; at += kCacheLine, ++line) {
    if (line % kLinesPerFetch == 0) {
      __builtin_prefetch(to + distance + at / kLinesPerFetch, 0, kToSecondLevel);
    }
    copy_line(from + at, to + at);
  }
  std::memcpy(to + at, from + at, bytes - at);
}

const auto kToBoth = compiled_for<&to_both>(best_instruction_set());
const auto kLookingAhead = compiled_for<&looking_ahead>(best_instruction_set());

}  // namespace

void copy_to_both(std::byte* near, std::byte* far, const std::byte* from, std::size_t bytes) {
  kToBoth(near, far, from, bytes);
}

void CopyAndLookAhead::operator()(std::byte* to, const std::byte* from, std::size_t bytes) const {
  kLookingAhead(to, from, bytes, distance);
}

}  // namespace jaxmpi
