// Fills chunks of shared memory in the way that is quicker between the cores that we run on.
//
// A chunk was last read by a peer. If that peer is on another chiplet or socket, taking each line
// back costs several times more than streaming past the caches to memory. If it is near, the caches
// win. A virtual machine cannot know which holds, and its cores move, so both are timed as we go.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "base/buffer.h"
#include "base/bytes.h"
#include "base/cache.h"
#include "base/choice.h"
#include "base/clock.h"

namespace jaxmpi {

// It streams if that takes at most `kPercent` of the time.
template <unsigned kPercent>
class ChunkWriter {
 public:
  // So much of the next chunk is in our own cache, where nothing is quicker than an ordinary store.
  void expect_warm(std::size_t bytes) { warm_bytes_ = bytes; }

  // `fill(copy)` must write `bytes` of the chunk, all with `copy(to, from, count)`.
  template <class Fill>
  void write(std::size_t bytes, Fill fill) {
    run(bytes, [&](bool streams) { streams ? fill(cache::stream) : fill(cache::copy); });
  }

  // For data that is computed: `make(room)` must fill `room`, which is `chunk` or stands in for it.
  // Gives the copy that is cheaper to read back.
  template <class Make>
  const std::byte* make(std::span<std::byte> chunk, Make make) {
    std::byte* room = chunk.data();
    run(chunk.size(), [&](bool streams) {
      if (streams) room = stand_in_.reserve(chunk.size());
      make(std::span(room, chunk.size()));
      if (streams) cache::stream(chunk.data(), room, chunk.size());
    });
    return room;
  }

 private:
  using StreamingChoice = Choice<8, kPercent>;
  static constexpr std::size_t kSmallestStreamed = 2048;

  template <class Body>
  void run(std::size_t bytes, Body body) {
    if (!cache::kCanStream || bytes < std::max(kSmallestStreamed, 2 * warm_bytes_))
      return body(false);
    StreamingChoice& choice = by_size_[std::bit_width(bytes)];
    const std::uint64_t start = choice.is_on_trial() ? ticks() : 0;
    body(choice.takes_other_way());
    if (choice.takes_other_way()) cache::finish_streams();
    choice.finish_turn([&] {
      cache::finish_stores();
      return static_cast<float>(ticks() - start) / static_cast<float>(bytes);
    });
  }

  std::array<StreamingChoice, 65> by_size_;
  Buffer stand_in_;
  std::size_t warm_bytes_ = 0;
};

}  // namespace jaxmpi
