// Chooses between the usual way to do a thing and another, from a short trial of both now and then.
#pragma once

#include <algorithm>
#include <array>

namespace jaxmpi {

// Each way gets `kTrialTurns`. The other one wins if it costs less than `kPercent` of the usual
// one. It takes `kTrialsToSwitch` to overturn a settled choice.
template <unsigned kTrialTurns, unsigned kPercent, int kTrialsToSwitch = 1>
class Choice {
 public:
  // One that its first trial decides.
  static Choice unsettled() {
    Choice choice;
    choice.lead_ = kTrialsToSwitch - 1;
    return choice;
  }

  bool is_on_trial() const { return turn_ < 2 * kTrialTurns; }
  bool takes_other_way() const {
    return is_on_trial() ? turn_ >= kTrialTurns : lead_ >= kTrialsToSwitch;
  }

  // What the usual way cost in the last trial.
  float usual_cost() const { return least_costs_[0]; }
  void keep_to_usual_way_until_next_trial() { lead_ = std::min(lead_, kTrialsToSwitch - 1); }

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
    if (turn_ + 1 < 2 * kTrialTurns) return;
    const bool other_has_won = 100 * least_costs_[1] < kPercent * least_costs_[0];
    lead_ = std::clamp(lead_ + (other_has_won ? 1 : -1), 0, 2 * kTrialsToSwitch - 1);
  }

  // Early turns are not typical. So a few pass before the first trial, and the second follows soon.
  unsigned turn_ = 2 * kTrialTurns;
  unsigned period_ = 3 * kTrialTurns;
  int lead_ = 0;  // of the other way, in trials
  std::array<float, 2> least_costs_{};
};

}  // namespace jaxmpi
