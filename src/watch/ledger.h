// Where the time of calls goes: sums for each site and, on request, a timeline.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/hash.h"
#include "watch/sites.h"

namespace jaxmpi {

// What a compiled program says of one of its calls.
struct Caller {
  std::uint64_t signature = 0;  // of all that the ranks must agree on
  std::int64_t place = 0;
  std::uint64_t bytes = 0;
  std::string_view what{};
  bool is_in_driver_memory = false;  // its arrays are copies of those on a device
};

// A count that one thread raises while others read it.
class Counter {
 public:
  void add(std::uint64_t amount) { value_.store(get() + amount, std::memory_order_relaxed); }
  std::uint64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_ = 0;
};

struct Totals {
  std::uint64_t calls = 0;
  std::uint64_t bytes = 0;
  std::uint64_t ticks = 0;
  std::uint64_t waiting_ticks = 0;
};

struct Event {
  SiteIndex site;
  std::uint64_t start;
  std::uint64_t ticks;
  std::uint64_t waiting_ticks;
};

// One communicator's, so that the thread which holds it can count without a lock.
class Ledger {
 public:
  class Account {
   public:
    Account(SiteIndex site, std::uint64_t bytes) : site_(site), bytes_(bytes) {}

    SiteIndex site() const { return site_; }
    void book(std::uint64_t start, std::uint64_t end, std::uint64_t waiting_ticks) {
      calls_.add(1);
      ticks_.add(end - start);
      waiting_ticks_.add(waiting_ticks);
      if (is_tracing.load(std::memory_order_relaxed)) {
        trace({site_, start, end - start, waiting_ticks});
      }
    }
    void add_to(std::map<SiteIndex, Totals>& totals) const;

   private:
    SiteIndex site_;
    std::uint64_t bytes_;
    Counter calls_;
    Counter ticks_;
    Counter waiting_ticks_;
  };

  Ledger();
  ~Ledger();

  Account& account(const Caller& caller) {
    const std::uint64_t key = mix(caller.signature + caller.bytes, caller.place);
    auto& [recent_key, recent] = recent_[key % recent_.size()];
    if (recent == nullptr || key != recent_key) {
      recent = &find(key, caller);
      recent_key = key;
    }
    return *recent;
  }

  // Over all ledgers that there are and were.
  static std::map<SiteIndex, Totals> totals();

  // Keeps the latest `capacity` calls of the process. With 0, it keeps none.
  static void start_timeline(std::size_t capacity);
  static std::vector<Event> timeline();

 private:
  static inline std::atomic<bool> is_tracing = false;
  static void trace(const Event& event);

  Account& find(std::uint64_t key, const Caller& caller);

  std::unordered_map<std::uint64_t, Account> accounts_;
  std::array<std::pair<std::uint64_t, Account*>, 64> recent_{};  // quicker than the map
};

}  // namespace jaxmpi
