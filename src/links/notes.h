// What the hosts tell each other about the data on their devices.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "collectives/moves.h"
#include "transport/turn.h"

namespace jaxmpi::links {

struct Note {
  int peer;
  std::uint64_t value = 0;
};

// Sends the first, and fills in the values of the second.
void swap_notes(Turn& turn, std::span<const Note> outgoing, std::span<Note> incoming);

// Returns, with the largest value, once all ranks are known to be in this same call. So a mistake
// is caught on the hosts, where it can be reported, before a device can hang on it.
std::uint64_t meet(Turn& turn, std::uint64_t value = 0);

template <class Value>
std::vector<Value> from_everyone(Turn& turn, const Value& ours) {
  std::vector<Value> all(turn.size());
  Leaf leaf{reinterpret_cast<const std::byte*>(&ours), reinterpret_cast<std::byte*>(all.data()),
            sizeof(Value)};
  allgather(turn, Payload(leaf));
  return all;
}

}  // namespace jaxmpi::links
