#include "kernels/fused_copy.h"

#include <cstring>

#include "kernels/instruction_set.h"

namespace jaxmpi {
namespace {

void to_both(std::byte* chunk, std::byte* output, const std::byte* from, std::size_t bytes) {
  constexpr std::size_t kDistance = 1024;
  std::size_t at = 0;
  for (; at + kCacheLine <= bytes; at += kCacheLine) {
    __builtin_prefetch(from + at + kDistance);
    __builtin_prefetch(output + at + kDistance);
    cache::fetch_for_writing(chunk + at + kDistance, kCacheLine);
    cache::copy_line(from + at, chunk + at, output + at);
  }
  std::memcpy(chunk + at, from + at, bytes - at);
  std::memcpy(output + at, from + at, bytes - at);
}

void refilling(std::byte* to, Refill refill, std::byte* kept) {
  const auto write = [](std::byte* line, const std::byte* from) {
    __builtin_prefetch(line + Refill::kDistance);
    cache::copy_line(from, line);
  };
  refill.run([&](std::size_t at) {
    write(to + at, refill.chunk + at);
    if (kept != nullptr) write(kept + at, refill.from + at);
  });
}

const auto kToBoth = compiled_for<&to_both>(streaming_instruction_set());
const auto kRefilling = compiled_for<&refilling>(streaming_instruction_set());

}  // namespace

void copy_to_both(std::byte* chunk, std::byte* output, const std::byte* from, std::size_t bytes) {
  kToBoth(chunk, output, from, bytes);
}

void copy_and_refill(std::byte* to, Refill refill, std::byte* kept) {
  kRefilling(to, refill, kept);
}

}  // namespace jaxmpi
