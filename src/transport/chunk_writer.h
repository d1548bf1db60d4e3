// Fills a chunk of shared memory in the way that is quicker between the cores that we run on.
//
// A chunk was last read by a peer. If that peer's cache is far away, on another chiplet or socket,
// taking each line back costs several times more than writing past the caches to memory. If it is
// near, the caches win. Nothing tells a virtual machine which holds, so both are timed as we go.
#pragma once

#include <cstddef>
#include <functional>
#include <span>

namespace jaxmpi {

// `fill(offset, part)` makes the bytes of `chunk` from `offset` on, a multiple of 64. It is called
// for consecutive parts. `chunk` starts on a cache line.
void write_chunk(std::span<std::byte> chunk,
                 const std::function<void(std::size_t offset, std::span<std::byte> part)>& fill);

}  // namespace jaxmpi
