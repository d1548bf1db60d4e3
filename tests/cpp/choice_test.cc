#include <gtest/gtest.h>

#include <cstdint>
#include <string>

#include "transport/loan.h"

namespace jaxmpi {
namespace {

// What a call takes, and what the program then does until the next.
struct Costs {
  std::uint64_t call;
  std::uint64_t between;
};

struct Program {
  LendingChoice choice;
  std::uint64_t now = 0;

  int loans_in(int calls, Costs usual, Costs lent) {
    int loans = 0;
    for (int call = 0; call < calls; ++call) {
      const Costs costs = choice.lends() ? lent : usual;
      loans += choice.lends() ? 1 : 0;
      now += costs.call;
      choice.finish_call(costs.call, now);
      now += costs.between;
    }
    return loans;
  }
};

TEST(LendingChoice, LendsOnlyIfTheCallAndTheWholeCycleGain) {
  EXPECT_GT(Program().loans_in(1000, {100, 10}, {60, 10}), 950);
  EXPECT_LT(Program().loans_in(1000, {100, 10}, {120, 10}), 50);
  EXPECT_LT(Program().loans_in(1000, {100, 10}, {60, 90}), 50);
}

TEST(LendingChoice, StopsSoonWhenTheProgramMovesOn) {
  Program program;
  program.loans_in(400, {100, 10}, {60, 10});
  EXPECT_EQ(program.loans_in(100, {100, 10}, {60, 10}), 100);
  EXPECT_LT(program.loans_in(500, {100, 30}, {60, 200}), 10);
}

TEST(LendingChoice, OnePauseChangesNothing) {
  Program program;
  program.loans_in(400, {100, 10}, {60, 10});
  program.loans_in(1, {100, 9999}, {60, 9999});
  EXPECT_EQ(program.loans_in(100, {100, 10}, {60, 10}), 100);
}

TEST(LendingChoice, OneNoisyTrialChangesNothing) {
  Program program;
  program.loans_in(300, {100, 10}, {60, 10});
  program.loans_in(40, {100, 10}, {105, 10});  // with the third trial among them
  EXPECT_EQ(program.loans_in(100, {100, 10}, {60, 10}), 100);
}

TEST(Choice, OneOddTrialDoesNotOverturnASettledChoice) {
  Choice<5, 90, 2> choice;
  const auto after_a_trial = [&choice](int other_cost) {
    const auto cost = [&] { return choice.takes_other_way() ? other_cost : 100; };
    while (!choice.is_on_trial()) choice.finish_turn(cost);
    while (choice.is_on_trial()) choice.finish_turn(cost);
    return choice.takes_other_way() ? 'o' : 'u';
  };
  std::string ways;
  for (const int cost : {50, 95, 50, 50, 50, 120, 50, 120, 120}) ways += after_a_trial(cost);
  EXPECT_EQ(ways, "uuuooooou");

  // A rank that gives way to its partner is then level with it, and not a trial behind for ever.
  after_a_trial(50);
  choice.keep_to_usual_way_until_next_trial();
  EXPECT_FALSE(choice.takes_other_way());
  EXPECT_EQ(after_a_trial(50), 'o');
}

}  // namespace
}  // namespace jaxmpi
