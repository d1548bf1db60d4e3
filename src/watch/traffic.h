// Counts of point-to-point messages, which tell a late message from one that will never come.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <vector>

#include "watch/ledger.h"

namespace jaxmpi {

// Of the messages that a program sends by itself, and must receive.
struct Tally {
  Counter sent;
  Counter received;
  SiteIndex last_sent = 0;
};

// Between this rank and one peer.
struct Traffic {
  Counter sent;
  Counter arrived;
  std::array<Tally, 2> tallies;  // of messages, and of their derivatives
};

// Takes memory only near the peers that are used. One thread adds to it while others read.
class TrafficTable {
 public:
  explicit TrafficTable(std::size_t peers) : pages_((peers + kPeersPerPage - 1) / kPeersPerPage) {}
  TrafficTable(const TrafficTable&) = delete;
  TrafficTable& operator=(const TrafficTable&) = delete;
  ~TrafficTable() {
    for (const std::atomic<Page*>& page : pages_) delete page.load();
  }

  Traffic& operator[](std::size_t peer) {
    std::atomic<Page*>& slot = pages_[peer / kPeersPerPage];
    Page* page = slot.load(std::memory_order_relaxed);
    if (page == nullptr) slot.store(page = new Page, std::memory_order_release);
    return (*page)[peer % kPeersPerPage];
  }

  // Calls `visit(peer, traffic)` for each peer that a message has gone to or come from.
  template <class Visit>
  void for_each(Visit visit) const {
    for (std::size_t index = 0; index < pages_.size(); ++index) {
      const Page* page = pages_[index].load(std::memory_order_acquire);
      for (std::size_t at = 0; page != nullptr && at < kPeersPerPage; ++at) {
        const Traffic& traffic = (*page)[at];
        if (traffic.sent.get() + traffic.arrived.get() != 0) {
          visit(index * kPeersPerPage + at, traffic);
        }
      }
    }
  }

 private:
  static constexpr std::size_t kPeersPerPage = 64;
  using Page = std::array<Traffic, kPeersPerPage>;

  std::vector<std::atomic<Page*>> pages_;
};

}  // namespace jaxmpi
