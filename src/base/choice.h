// Chooses between the usual way to do a thing and another, from a short trial of both now and then.
#pragma once

#include <algorithm>
#include <array>

namespace jaxmpi {

// Each way gets `kTrialTurns`. The other one must cost at most `kPercent` of the usual one.
template <unsigned kTrialTurns, unsigned kPercent>
class Choice {
 public:
  bool is_on_trial() const { return turn_ < 2 * kTrialTurns; }
  bool takes_other_way() const { return is_on_trial() ? turn_ >= kTrialTurns : other_is_better_; }

  // What the usual way cost in the last trial.
  float usual_cost() const { return least_costs_[0]; }
  void keep_to_usual_way_until_next_trial() { other_is_better_ = false; }

  // Asks `measure()` for the turn's cost only during a trial.
  template <class Measure>
  void finish_turn(Measure measure) {
    if (is_on_trial()) record(static_cast<float>(measure()));
    if (++turn_ < period_) return;
    turn_ = 0;
    period_ = std::min(4 * period_, kLongestPeriod);
  }

 private:
  static constexpr unsigned kLongestPeriod = 1024;

  void record(float cost) {
    float& least = least_costs_[takes_other_way() ? 1 : 0];
    // The first turns find the caches as the other way left them.
    least = turn_ % kTrialTurns <= kTrialTurns / 2 ? cost : std::min(least, cost);
    other_is_better_ = 100 * least_costs_[1] < kPercent * least_costs_[0];
  }

  // Early turns are not typical. So a few pass before the first trial, and the second follows soon.
  unsigned turn_ = 2 * kTrialTurns;
  unsigned period_ = 3 * kTrialTurns;
  bool other_is_better_ = false;
  std::array<float, 2> least_costs_{};
};

}  // namespace jaxmpi
