// A rank may lend an array to the others of its node, which then have the kernel copy it once, or
// fill their parts of it.
//
// That beats two copies through shared memory only at times: the kernel pins each page, so they
// must be huge ones, and much depends on whose cache holds them. So the lender times both ways.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "base/choice.h"

namespace jaxmpi {

// For one call that is made again and again.
class LendingChoice {
 public:
  bool lends() const { return by_call_.takes_other_way() && by_cycle_.takes_other_way(); }
  void stop_until_next_trial() { by_cycle_.keep_to_usual_way_until_next_trial(); }

  void finish_call(std::uint64_t call_ticks, std::uint64_t now) {
    const std::uint64_t cycle = now - std::exchange(last_tick_, now);
    // The program may have moved on, and now write the array between calls.
    const bool regrets = lends() && !by_cycle_.is_on_trial() &&
                         static_cast<float>(cycle) > kRegretted * by_cycle_.usual_cost();
    regrets_ = regrets ? regrets_ + 1 : 0;
    if (regrets_ == kMostRegrets) stop_until_next_trial();
    by_call_.finish_turn([&] { return call_ticks; });
    by_cycle_.finish_turn([&] { return cycle; });
  }

 private:
  static constexpr float kRegretted = 1.25F;
  static constexpr unsigned kMostRegrets = 5;  // in a row

  // A loan needs both of these, on both ranks of a swap, so one noisy trial must not end it.
  using Measure = Choice<5, 100, 2>;

  Measure by_call_ = Measure::unsettled();
  // From call to call. Whatever next writes the array must take its lines back from the borrowers,
  // which can cost more than the loan saved.
  Measure by_cycle_ = Measure::unsettled();
  std::uint64_t last_tick_ = 0;
  unsigned regrets_ = 0;
};

struct Loan {
  std::int64_t process;
  std::uintptr_t address;

  static Loan of(const void* data);
  void copy_to(std::span<std::byte> room) const;
  void fill_from(std::span<const std::byte> data) const;
};

// A loan of a known number. It shows whether the system lets one process read and write another,
// and whether `process` means the same to both, which in containers it may not.
struct TrialLoan {
  Loan loan;
  std::uint64_t number;

  static TrialLoan ours();
  bool works() const;
};

}  // namespace jaxmpi
