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
#include "base/clock.h"

namespace jaxmpi {

// Chooses between two ways to do a thing, from a short trial of both now and then.
class Choice {
 public:
  bool is_on_trial() const { return turn_ < 2 * kTrialTurns; }
  bool streams() const { return is_on_trial() ? turn_ >= kTrialTurns : streams_; }

  void pass() { turn_ = (turn_ + 1) % kTurnsPerTrial; }
  void record(float cost) {
    float& least = least_costs_[streams() ? 1 : 0];
    // The first turns find the caches as the other way left them.
    least = turn_ % kTrialTurns <= kTrialTurns / 2 ? cost : std::min(least, cost);
    streams_ = kStreamingHandicap * least_costs_[1] < least_costs_[0];
    pass();
  }

 private:
  static constexpr unsigned kTrialTurns = 8;
  static constexpr unsigned kTurnsPerTrial = 1024;
  static constexpr float kStreamingHandicap = 1.5F;  // it also costs a near reader more

  unsigned turn_ = 0;
  bool streams_ = false;
  std::array<float, 2> least_costs_{};
};

class ChunkWriter {
 public:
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
  static constexpr std::size_t kSmallestStreamed = 2048;

  template <class Body>
  void run(std::size_t bytes, Body body) {
    if (!cache::kCanStream || bytes < kSmallestStreamed) return body(false);
    Choice& choice = by_size_[std::bit_width(bytes)];
    const std::uint64_t start = choice.is_on_trial() ? ticks() : 0;
    body(choice.streams());
    if (choice.streams()) cache::finish_streams();
    if (!choice.is_on_trial()) return choice.pass();
    cache::finish_stores();
    choice.record(static_cast<float>(ticks() - start) / static_cast<float>(bytes));
  }

  std::array<Choice, 65> by_size_;
  Buffer stand_in_;
};

}  // namespace jaxmpi
