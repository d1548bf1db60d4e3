#include "kernels/double_copy.h"

#include <cstring>

#include "base/bytes.h"
#include "kernels/instruction_set.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kPrefetchDistance = 1024;

using HalfLine [[gnu::vector_size(kCacheLine / 2), gnu::aligned(1), gnu::may_alias]] = char;

void copy_lines(std::byte* near, std::byte* far, const std::byte* from, std::size_t bytes) {
  std::size_t at = 0;
  for (; at + kCacheLine <= bytes; at += kCacheLine) {
    __builtin_prefetch(from + at + kPrefetchDistance);
    __builtin_prefetch(far + at + kPrefetchDistance);
    const HalfLine low = reinterpret_cast<const HalfLine*>(from + at)[0];
    const HalfLine high = reinterpret_cast<const HalfLine*>(from + at)[1];
    for (std::byte* to : {near + at, far + at}) {
      reinterpret_cast<HalfLine*>(to)[0] = low;
      reinterpret_cast<HalfLine*>(to)[1] = high;
    }
  }
  std::memcpy(near + at, from + at, bytes - at);
  std::memcpy(far + at, from + at, bytes - at);
}

const auto kBestLoop = compiled_for<&copy_lines>(best_instruction_set());

}  // namespace

void copy_to_both(std::byte* near, std::byte* far, const std::byte* from, std::size_t bytes) {
  kBestLoop(near, far, from, bytes);
}

}  // namespace jaxmpi
