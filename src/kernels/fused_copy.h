// Copies that share a loop with another job, so that their waits for memory overlap.
#pragma once

#include <cstddef>

#include "base/bytes.h"

namespace jaxmpi {

// The targets need no alignment.
template <class... Targets>
void copy_line(const std::byte* from, Targets... targets) {
  using HalfLine [[gnu::vector_size(kCacheLine / 2), gnu::aligned(1), gnu::may_alias]] = char;
  const HalfLine low = reinterpret_cast<const HalfLine*>(from)[0];
  const HalfLine high = reinterpret_cast<const HalfLine*>(from)[1];
  for (std::byte* to : {targets...}) {
    reinterpret_cast<HalfLine*>(to)[0] = low;
    reinterpret_cast<HalfLine*>(to)[1] = high;
  }
}

// No two of the three overlap. `near` should be in cache, and `far` need not be.
void copy_to_both(std::byte* near, std::byte* far, const std::byte* from, std::size_t bytes);

// Overwrites a chunk that has arrived with what is to leave next, each line as soon as it is read.
struct Refill {
  static constexpr std::size_t kDistance = 512;  // of fetching ahead

  std::byte* chunk;
  const std::byte* from;
  std::size_t bytes;  // whole cache lines

  // `read(offset)` must be done with that line of the chunk.
  template <class Read>
  void run(Read read) const {
    for (std::size_t at = 0; at < bytes; at += kCacheLine) {
      __builtin_prefetch(chunk + at + kDistance);
      __builtin_prefetch(from + at + kDistance);
      read(at);
      copy_line(from + at, chunk + at);
    }
  }
};

// Copies the chunk to `to`. Unless it is null, `kept` gets a copy of what leaves.
void copy_and_refill(std::byte* to, Refill refill, std::byte* kept = nullptr);

}  // namespace jaxmpi
