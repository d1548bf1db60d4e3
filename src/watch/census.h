// Rank 0's part: when some rank has waited long, it asks all for their states and judges them.
#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/clock.h"
#include "watch/post.h"
#include "watch/state.h"

namespace jaxmpi {

// How long a wait is left alone, and the least time between two rolls. It grows with the job, so
// that rank 0 never handles more than a few thousand notes a second.
inline double seconds_between_rolls(int size) { return std::max(1.0, size / 1024.0); }

class Census {
 public:
  Census(Post& post, int size) : post_(post), size_(size) {}

  void nudge() { wanted_ = true; }
  void record(int rank, State state);
  void close() { closed_ = true; }
  bool is_busy() const { return !states_.empty(); }

  // Reports stalls, and gives the reason if the job must end.
  std::optional<std::string> advance();

 private:
  void compare_positions();
  std::optional<std::string> judge();

  Post& post_;
  int size_;
  bool wanted_ = false;
  bool closed_ = false;  // no new roll is called
  std::uint64_t roll_ = 0;
  Clock::time_point called_at_;
  std::vector<State> states_;  // empty between rolls
  int answers_ = 0;
  std::set<std::uint64_t> suspects_;  // hopeless at the last roll
  std::set<std::uint64_t> reported_;
};

}  // namespace jaxmpi
