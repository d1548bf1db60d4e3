#include "watch/diagnosis.h"

#include <algorithm>
#include <format>
#include <iterator>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

#include "base/hash.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kMostNamed = 12;

class Survey {
 public:
  explicit Survey(std::span<const State> states) : states_(states), holdups_of_(states.size()) {
    for (int rank = 0; rank < static_cast<int>(states.size()); ++rank) {
      if (states[rank].roll == 0) silent_.push_back(rank);
      for (const Position& position : states[rank].positions) {
        reached_[position.group].emplace_back(rank, position.number);
      }
      for (const Flow& flow : states[rank].flows) {
        in_flight_[{flow.group, rank, flow.peer}] += flow.sent;
        in_flight_[{flow.group, flow.peer, rank}] -= flow.arrived;
      }
      for (const LongWait& wait : states[rank].waits) join(rank, wait);
    }
    for (Holdup& holdup : holdups_) find_awaited(holdup);
    spread_hope();
  }

  std::vector<Holdup> holdups() && { return std::move(holdups_); }

 private:
  void join(int rank, const LongWait& wait) {
    const std::uint64_t identity =
        wait.number != 0 ? mix(wait.group, wait.number) : mix(mix(rank, wait.serial), 1);
    const auto [index, is_new] = index_of_.try_emplace(identity, holdups_.size());
    if (is_new) holdups_.push_back({{}, {}, &wait, identity, /*hopeless=*/true});
    Holdup& holdup = holdups_[index->second];
    holdup.ranks.push_back(rank);
    if (wait.seconds > holdup.wait->seconds) holdup.wait = &wait;
    holdups_of_[rank].push_back(index->second);
  }

  void find_awaited(Holdup& holdup) {
    const LongWait& wait = *holdup.wait;
    std::vector<int> awaited = wait.others;
    awaited.insert(awaited.end(), wait.senders.begin(), wait.senders.end());
    if (wait.number != 0 && wait.others.empty()) {
      for (const auto& [rank, number] : reached_[wait.group]) {
        if (number < wait.number) awaited.push_back(rank);
      }
      awaited.insert(awaited.end(), silent_.begin(), silent_.end());
    }
    std::sort(awaited.begin(), awaited.end());
    std::set_difference(awaited.begin(), std::unique(awaited.begin(), awaited.end()),
                        holdup.ranks.begin(), holdup.ranks.end(),
                        std::back_inserter(holdup.awaited));

    const bool in_flight = std::any_of(wait.senders.begin(), wait.senders.end(), [&](int sender) {
      return in_flight_[{wait.group, sender, holdup.ranks[0]}] != 0;
    });
    if (holdup.awaited.empty() || in_flight || wait.may_end_unseen) holdup.hopeless = false;
  }

  bool cannot_help(int rank, const LongWait& wait) const {
    const State& state = states_[rank];
    if (state.exited || !state.error.empty()) return true;
    if (state.receiving) return false;
    return std::any_of(holdups_of_[rank].begin(), holdups_of_[rank].end(), [&](std::size_t index) {
      const Holdup& own = holdups_[index];
      return own.hopeless && (!state.threaded || own.wait->group == wait.group);
    });
  }

  // A rank that can act gives hope to the calls that wait for it, and so to the ranks in those.
  void spread_hope() {
    std::vector<std::vector<Holdup*>> waiting_for(states_.size());
    for (Holdup& holdup : holdups_) {
      if (!holdup.hopeless) continue;
      for (const int rank : holdup.awaited) waiting_for[rank].push_back(&holdup);
    }
    std::vector<int> ranks(states_.size());
    std::ranges::iota(ranks, 0);
    while (!ranks.empty()) {
      const int rank = ranks.back();
      ranks.pop_back();
      for (Holdup* holdup : waiting_for[rank]) {
        if (!holdup->hopeless || cannot_help(rank, *holdup->wait)) continue;
        holdup->hopeless = false;
        ranks.insert(ranks.end(), holdup->ranks.begin(), holdup->ranks.end());
      }
    }
  }

  std::span<const State> states_;
  std::vector<int> silent_;
  std::map<std::int64_t, std::vector<std::pair<int, std::uint64_t>>> reached_;
  std::map<std::tuple<std::int64_t, std::int64_t, std::int64_t>, std::uint64_t> in_flight_;
  std::map<std::uint64_t, std::size_t> index_of_;
  std::vector<std::vector<std::size_t>> holdups_of_;
  std::vector<Holdup> holdups_;
};

std::string one_per_line(std::span<const Holdup* const> calls) {
  const std::size_t named = std::min(calls.size(), kMostNamed);
  std::string text;
  for (const Holdup* holdup : calls.first(named)) text += "\n  " + holdup->text();
  if (named < calls.size()) text += std::format("\n  and {} more", calls.size() - named);
  return text;
}

}  // namespace

std::string name_ranks(std::vector<int> ranks) {
  std::sort(ranks.begin(), ranks.end());
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t first = 0, runs = 0; first < ranks.size(); ++runs) {
    if (runs == kMostNamed) return std::format("{} and {} more", text, ranks.size() - first);
    std::size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    if (first != 0) text += ", ";
    text += std::to_string(ranks[first]);
    if (last != first) text += std::format("-{}", ranks[last]);
    first = last + 1;
  }
  return text;
}

std::string Holdup::text() const {
  return name_ranks(ranks) + (ranks.size() == 1 ? " waits" : " wait") +
         (awaited.empty() ? "" : " for " + name_ranks(awaited)) + " in " + wait->text;
}

std::vector<Holdup> find_holdups(std::span<const State> states) { return Survey(states).holdups(); }

std::string explain_stall(std::span<const State> states, std::span<const Holdup> holdups) {
  std::vector<const Holdup*> calls;
  for (const Holdup& holdup : holdups) calls.push_back(&holdup);
  // First come those that wait for a rank that is not itself waiting: that is the late one.
  const auto is_first_in_line = [&](const Holdup* holdup) {
    return std::any_of(holdup->awaited.begin(), holdup->awaited.end(),
                       [&](int rank) { return states[rank].waits.empty(); });
  };
  std::stable_partition(calls.begin(), calls.end(), is_first_in_line);
  return calls[0]->text() + "; still waiting" + one_per_line(std::span(calls).subspan(1));
}

std::string explain_deadlock(std::span<const State> states, std::span<const Holdup> holdups) {
  std::vector<const Holdup*> calls;
  std::set<int> exited;
  std::string error;
  for (const Holdup& holdup : holdups) {
    if (!holdup.hopeless) continue;
    calls.push_back(&holdup);
    for (const int rank : holdup.awaited) {
      if (states[rank].exited) exited.insert(rank);
      if (error.empty() && !states[rank].error.empty()) {
        error = std::format("rank {} has failed in {}", rank, states[rank].error);
      }
    }
  }
  const std::string waits = one_per_line(calls);
  if (!error.empty()) return error + waits;
  if (exited.empty()) return "deadlock: these calls form a cycle of waits" + waits;
  return name_ranks({exited.begin(), exited.end()}) + " exited while others still wait" + waits;
}

}  // namespace jaxmpi
