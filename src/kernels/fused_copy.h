// Copies that share a loop with another job, so that their waits for memory overlap.
#pragma once

#include <cstddef>

#include "base/cache.h"

namespace jaxmpi {

// No two of the three overlap.
void copy_to_both(std::byte* chunk, std::byte* output, const std::byte* from, std::size_t bytes);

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
      // Fetched only for reading, the line would cross twice on Intel's processors.
      cache::fetch_for_writing(chunk + at + kDistance, kCacheLine);
      __builtin_prefetch(from + at + kDistance);
      read(at);
      cache::copy_line(from + at, chunk + at);
    }
  }
};

// Copies the chunk to `to`. Unless it is null, `kept` gets a copy of what leaves.
void copy_and_refill(std::byte* to, Refill refill, std::byte* kept = nullptr);

}  // namespace jaxmpi
