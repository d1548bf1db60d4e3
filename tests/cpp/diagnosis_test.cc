#include "watch/diagnosis.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "watch/wire.h"

namespace jaxmpi {
namespace {

constexpr std::int64_t kWorld = 1;
constexpr std::int64_t kOther = 2;

// All ranks have made 5 collective calls, and are busy with something else.
class Job {
 public:
  explicit Job(int size) : states(size, State{.roll = 1, .positions = {{kWorld, 5}}}) {}

  void barrier(int rank) {
    states[rank].positions[0].number = 6;
    states[rank].waits.push_back({.group = kWorld, .number = 6, .text = "barrier"});
  }
  void recv(int rank, std::vector<int> from, std::int64_t group = kWorld) {
    states[rank].waits.push_back({.group = group, .senders = std::move(from), .text = "recv"});
  }

  // Empty if there is none.
  std::string deadlock() const {
    const std::vector<Holdup> holdups = find_holdups(states);
    const bool any = std::any_of(holdups.begin(), holdups.end(), std::mem_fn(&Holdup::hopeless));
    return any ? explain_deadlock(states, holdups) : "";
  }

  std::vector<State> states;
};

TEST(Diagnosis, ALateOrSilentRankIsNoDeadlock) {
  Job job(4);
  job.barrier(0);
  job.barrier(1);
  job.recv(2, {3});
  EXPECT_EQ(job.deadlock(), "");
  EXPECT_EQ(explain_stall(job.states, find_holdups(job.states)),
            "ranks 0-1 wait for ranks 2-3 in barrier; still waiting\n"
            "  rank 2 waits for rank 3 in recv");
  job.states[3] = {};
  EXPECT_EQ(job.deadlock(), "");
}

TEST(Diagnosis, NamesACycle) {
  Job job(2);
  job.recv(0, {1});
  job.barrier(1);
  EXPECT_EQ(job.deadlock(),
            "deadlock: these calls form a cycle of waits\n"
            "  rank 0 waits for rank 1 in recv\n"
            "  rank 1 waits for rank 0 in barrier");
}

TEST(Diagnosis, AMessageOnItsWayBreaksACycle) {
  Job job(2);
  job.recv(0, {1});
  job.recv(1, {0});
  job.states[1].flows = {{kWorld, 0, /*sent=*/1, 0}};
  EXPECT_EQ(job.deadlock(), "");
  job.states[0].flows = {{kWorld, 1, 0, /*arrived=*/1}};
  EXPECT_NE(job.deadlock(), "");
}

TEST(Diagnosis, AThreadMayBreakACycleOnAnotherCommunicator) {
  Job job(2);
  job.recv(0, {1});
  job.recv(1, {0}, kOther);
  EXPECT_NE(job.deadlock(), "");
  job.states[0].threaded = true;
  EXPECT_EQ(job.deadlock(), "");
}

TEST(Diagnosis, NamesARankThatHasExitedOrFailed) {
  Job job(3);
  job.recv(0, {1, 2});
  job.states[1].exited = true;
  EXPECT_EQ(job.deadlock(), "");
  job.states[2].exited = true;
  EXPECT_TRUE(job.deadlock().starts_with("ranks 1-2 exited while others still wait\n"));
  job.states[2].error = "send";
  EXPECT_TRUE(job.deadlock().starts_with("rank 2 has failed in send\n"));
}

TEST(Diagnosis, AWaitIsHopelessIfNoOrderOfEventsEndsIt) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 500; ++trial) {
    const int size = 2 + static_cast<int>(random() % 9);
    Job job(size);
    std::vector<bool> runs(size, true);
    for (int rank = 0; rank < size; ++rank) {
      if (random() % 8 == 0) continue;
      std::vector<int> from(1 + random() % 2);
      for (int& source : from) source = static_cast<int>((rank + 1 + random() % (size - 1)) % size);
      job.recv(rank, from);
      runs[rank] = false;
    }
    for (int event = 0; event < size * size; ++event) {
      for (const LongWait& wait : job.states[event % size].waits) {
        for (const int source : wait.senders)
          runs[event % size] = runs[event % size] || runs[source];
      }
    }
    for (const Holdup& holdup : find_holdups(job.states)) {
      EXPECT_EQ(holdup.hopeless, !runs[holdup.ranks[0]]) << "trial " << trial;
    }
  }
}

TEST(Diagnosis, FollowsAChainThroughALargeJobAndStaysBrief) {
  constexpr int kSize = 65536;
  Job job(kSize);
  for (int rank = 0; rank + 1 < kSize; ++rank) job.recv(rank, {rank + 1});
  const std::string stall = explain_stall(job.states, find_holdups(job.states));
  EXPECT_TRUE(stall.starts_with("rank 65534 waits for rank 65535 in recv"));
  EXPECT_LT(stall.size(), 1000);
  EXPECT_EQ(job.deadlock(), "");
  job.recv(kSize - 1, {0});
  EXPECT_TRUE(job.deadlock().ends_with("and 65524 more"));
}

TEST(Diagnosis, AStateSurvivesTheWire) {
  Job job(2);
  job.recv(0, {1});
  job.barrier(1);
  const std::string before = job.deadlock();
  std::string bytes;
  wire::put(bytes, job.states);
  std::string_view rest = bytes;
  job.states = wire::take<std::vector<State>>(rest);
  EXPECT_TRUE(rest.empty());
  EXPECT_EQ(job.deadlock(), before);
}

}  // namespace
}  // namespace jaxmpi
