#include "watch/census.h"

#include <cmath>
#include <cstdio>
#include <format>
#include <map>

#include "watch/agreement.h"
#include "watch/diagnosis.h"

namespace jaxmpi {
namespace {

constexpr double kIntervalsToAnswer = 3;

std::string after(double seconds) {
  return std::format("after {:g} s, ", std::round(seconds * 10) / 10);
}

}  // namespace

void Census::record(int rank, State state) {
  if (!is_busy() || state.roll != roll_) return;
  states_[rank] = std::move(state);
  ++answers_;
}

std::optional<std::string> Census::advance() {
  const double interval = seconds_between_rolls(size_);
  if (!is_busy()) {
    if (!wanted_ || closed_ || (roll_ != 0 && seconds_since(called_at_) < interval)) return {};
    wanted_ = false;
    answers_ = 0;
    called_at_ = Clock::now();
    states_.resize(size_);
    ++roll_;
    for (int rank = 0; rank < size_; ++rank) post_.send(rank, Topic::kRollCall, roll_);
  }
  if (answers_ < size_ && seconds_since(called_at_) < kIntervalsToAnswer * interval) return {};
  compare_positions();
  std::optional<std::string> verdict = judge();
  states_ = {};
  return verdict;
}

// Neighbours compare their calls by themselves, but those between two that differ may be late.
void Census::compare_positions() {
  std::map<std::pair<std::int64_t, std::uint64_t>, std::pair<int, std::uint64_t>> first_at;
  for (int rank = 0; rank < size_; ++rank) {
    for (const Position& position : states_[rank].positions) {
      const auto [first, hash] =
          first_at.try_emplace({position.group, position.number}, rank, position.hash)
              .first->second;
      if (hash != position.hash) {
        return post_.send(first, Topic::kProgress, Progress{rank, position, /*is_hearsay=*/true});
      }
    }
  }
}

std::optional<std::string> Census::judge() {
  std::vector<Holdup> holdups = find_holdups(states_);
  std::set<std::uint64_t> suspects;
  std::set<std::uint64_t> identities;
  double new_stall = 0;
  for (const Holdup& holdup : holdups) {
    const LongWait& wait = *holdup.wait;
    if (wait.timed_out) {
      return "timeout_seconds has run out: " + after(wait.seconds) + holdup.text();
    }
    if (holdup.hopeless) suspects.insert(holdup.identity);
    identities.insert(holdup.identity);
    if (wait.stalled && !reported_.contains(holdup.identity)) {
      new_stall = std::max(new_stall, wait.seconds);
    }
  }
  // One late rank holds up a chain of calls, which pass the limit one by one. They share a report.
  if (new_stall > 0) {
    const std::string report = after(new_stall) + explain_stall(states_, holdups);
    std::fprintf(stderr, "jaxmpi: %s\n", report.c_str());
    reported_ = std::move(identities);
  } else {
    std::erase_if(reported_, [&](std::uint64_t call) { return !identities.contains(call); });
  }
  // Ranks answer at different moments, so one roll may show a cycle that never was.
  if (!suspects.empty() && suspects == suspects_) return explain_deadlock(states_, holdups);
  wanted_ |= !suspects.empty();
  suspects_ = std::move(suspects);
  return {};
}

}  // namespace jaxmpi
