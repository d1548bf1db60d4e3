// What the watch knows of a communicator. The thread that holds the communicator writes it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/hash.h"
#include "watch/traffic.h"

namespace jaxmpi {

// The latest collective calls, numbered from 1. Each hash covers all calls up to its own.
class Journal {
 public:
  static constexpr std::uint64_t kLength = 1U << 16U;

  struct Entry {
    std::uint64_t hash;
    SiteIndex site;
    std::int32_t control;  // the root or offset
  };

  std::uint64_t append(std::uint64_t signature, SiteIndex site, std::int32_t control = 0) {
    const std::uint64_t number = count_.load(std::memory_order_relaxed) + 1;
    hash_ = mix(hash_ + number, signature);
    Entry& entry = entries_[number % kLength];
    std::atomic_ref(entry.hash).store(hash_, std::memory_order_release);
    std::atomic_ref(entry.site).store(site, std::memory_order_release);
    std::atomic_ref(entry.control).store(control, std::memory_order_release);
    count_.store(number, std::memory_order_release);
    return hash_;
  }

  std::uint64_t count() const { return count_.load(std::memory_order_acquire); }

  // Nothing for a call that is still to come, or forgotten.
  std::optional<Entry> at(std::uint64_t number) const {
    if (number == 0 || number > count()) return std::nullopt;
    Entry& entry = entries_[number % kLength];
    const Entry copy{std::atomic_ref(entry.hash).load(std::memory_order_acquire),
                     std::atomic_ref(entry.site).load(std::memory_order_acquire),
                     std::atomic_ref(entry.control).load(std::memory_order_acquire)};
    if (count() + 1 - number >= kLength) return std::nullopt;
    return copy;
  }

 private:
  std::unique_ptr<Entry[]> entries_ = std::make_unique_for_overwrite<Entry[]>(kLength);
  std::atomic<std::uint64_t> count_ = 0;
  std::uint64_t hash_ = 0;
};

struct Group {
  Group(std::int64_t id, int rank, std::vector<int> members, bool has_collectives)
      : id(id),
        rank(rank),
        members(std::move(members)),
        has_collectives(has_collectives),
        has_outsiders(*std::min_element(this->members.begin(), this->members.end()) < 0),
        traffic(this->members.size()) {}

  std::int64_t id;  // the same on all members
  int rank;
  std::vector<int> members;  // as the watch numbers them; negative for those outside it
  bool has_collectives;
  bool has_outsiders;
  Journal journal;
  std::atomic<std::uint64_t> blocked_in = 0;  // the call whose thread is inside MPI, or 0
  TrafficTable traffic;
  // Long messages to this rank, which may be arriving while it waits for something else.
  Counter parcels_begun;
  Counter parcels_ended;
};

}  // namespace jaxmpi
