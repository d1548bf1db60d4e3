// Reads the states of all ranks: who waits for whom, and which waits can never end.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "watch/state.h"

namespace jaxmpi {

// One call, and the ranks that wait in it.
struct Holdup {
  std::vector<int> ranks;    // in order
  std::vector<int> awaited;  // likewise; empty if that is not known
  const LongWait* wait;      // the longest
  std::uint64_t identity;    // the same as long as it is the same call
  bool hopeless = false;

  std::string text() const;
};

// A call is hopeless only if every rank that it may be waiting for can do nothing more for it.
std::vector<Holdup> find_holdups(std::span<const State> states);

// Who waits for whom, the likely cause first. There must be a holdup.
std::string explain_stall(std::span<const State> states, std::span<const Holdup> holdups);

// Why the hopeless ones are so.
std::string explain_deadlock(std::span<const State> states, std::span<const Holdup> holdups);

// Like "ranks 0, 2-5".
std::string name_ranks(std::vector<int> ranks);

}  // namespace jaxmpi
