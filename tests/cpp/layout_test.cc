#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "layout/decomposition.h"
#include "layout/plan.h"
#include "layout/process_grid.h"
#include "random_layouts.h"

namespace jaxmpi {
namespace {

constexpr Index kUnwritten = -1;

Indices cells_by_plan(const Decomposition& source, const Plan& plan, int rank) {
  Indices result(product(plan.target_shape), kUnwritten);
  const auto write = [&](const Indices& start, const Indices& cell, Index value) {
    Index& slot = result.at(ravel(start, cell, plan.target_shape));
    EXPECT_EQ(slot, kUnwritten);
    slot = value;
  };
  std::vector<Message> messages = plan.receives;
  messages.push_back({rank, plan.wrapped});
  if (plan.kept) messages.push_back({rank, {*plan.kept}});
  for (const Message& message : messages) {
    for (const Move& move : message.moves) {
      Indices origin = source.block(message.peer).start;
      std::ranges::transform(origin, move.from, origin.begin(), std::plus<>());
      for (Index flat = 0; flat < product(move.shape); ++flat) {
        const Indices cell = unravel(flat, move.shape);
        write(move.to, cell, ravel(origin, cell, source.shape()));
      }
    }
  }
  for (const Box& wall : plan.zeroed) {
    for (Index flat = 0; flat < wall.volume(); ++flat) {
      write(wall.start, unravel(flat, wall.shape), kWall);
    }
  }
  return result;
}

void expect_ends_agree(const std::vector<Plan>& plans) {
  std::size_t unmatched = 0;
  for (int rank = 0; rank < std::ssize(plans); ++rank) {
    unmatched += plans[rank].receives.size() - plans[rank].sends.size();
    for (const Message& sent : plans[rank].sends) {
      const std::vector<Message>& arriving = plans[sent.peer].receives;
      const auto received = std::ranges::find(arriving, rank, &Message::peer);
      ASSERT_NE(received, arriving.end());
      EXPECT_EQ(received->moves, sent.moves);
      EXPECT_GT(sent.volume(), 0);
    }
  }
  EXPECT_EQ(unmatched, 0U);
}

TEST(Axis, EvenBlocksFollowArraySplit) {
  const Axis axis = Axis::even(10, 4);
  EXPECT_EQ(axis.block(1), (Interval{3, 6}));
  EXPECT_EQ(axis.block(2), (Interval{6, 8}));
  EXPECT_TRUE(Axis::even(2, 4).block(3).empty());
  EXPECT_EQ(Axis::split(Indices{3, 3, 2, 2}), axis);
  EXPECT_NE(Axis::split(Indices{2, 3, 3, 2}), axis);
}

TEST(Decomposition, LaysRanksOutInRowMajorOrder) {
  const Decomposition layout({Axis::split(Indices{2, 0, 7}), Axis::even(5, 2)});
  EXPECT_EQ(layout.block(1), (Box{{0, 3}, {2, 2}}));
  EXPECT_EQ(layout.block(4), (Box{{2, 0}, {7, 3}}));
  EXPECT_EQ(layout.gathered(2).block(2).shape, (Indices{9, 5}));
  EXPECT_EQ(layout.gathered(2).block(3).shape, (Indices{0, 5}));
  EXPECT_EQ(layout.replicated().block(5), (Box{{0, 0}, {9, 5}}));
}

TEST(Decomposition, RefusesNonsense) {
  EXPECT_THROW(Axis::split(Indices{3, -1}), Error);
  EXPECT_THROW(Axis::even(4, 0), Error);
  EXPECT_THROW(Decomposition::decode(Indices{4, 2, 1, 3, 0}), Error);
  const Decomposition layout({Axis::even(4, 2)});
  EXPECT_THROW(layout.gathered(2), Error);
  EXPECT_THROW(plan_exchange(layout, Decomposition({Axis::even(5, 2)}), 0), Error);
  EXPECT_THROW(plan_exchange(layout, layout, 0, {{-1}, {true}}), Error);
}

TEST(ProcessGrid, PrefersEarlyAxesAndBusyRanks) {
  const auto best = [](const Indices& shape, int ranks, const Grid& wanted) {
    return candidate_grids(shape, ranks, wanted).at(0);
  };
  EXPECT_EQ(best({64, 64, 64}, 2, {0, 0, 0}), (Grid{2, 1, 1}));
  EXPECT_EQ(best({256, 256, 256}, 64, {0, 0, 0}), (Grid{8, 8, 1}));
  EXPECT_EQ(best({1, 2, 2}, 4, {0, 0, 0}), (Grid{1, 2, 2}));
  EXPECT_EQ(best({64, 64}, 6, {2, 0}), (Grid{2, 3}));
  EXPECT_TRUE(candidate_grids(Indices{8, 8}, 6, Grid{4, 0}).empty());
}

TEST(Plan, WritesEveryCellOnceFromTheCellItMirrors) {
  RandomLayouts random;
  for (int trial = 0; trial < 400; ++trial) {
    const int ranks = random.between(1, 12);
    const auto [shape, halo] = random.shape_and_halo(6);
    const Decomposition source = random.decomposition(shape, ranks);
    const Decomposition target = trial % 4 == 0   ? source.replicated()
                                 : trial % 4 == 1 ? random.decomposition(shape, ranks)
                                                  : source;
    ASSERT_EQ(Decomposition::decode(target.encode()), target);
    std::vector<Plan> plans;
    for (int rank = 0; rank < ranks; ++rank) {
      plans.push_back(plan_exchange(source, target, rank, halo));
      ASSERT_EQ(cells_by_plan(source, plans.back(), rank), expected_cells(target, rank, halo));
    }
    expect_ends_agree(plans);
    std::ranges::transform(plans, plans.begin(), reversed);
    expect_ends_agree(plans);
  }
}

TEST(Plan, AHaloCostsTheSameOnAnyNumberOfRanks) {
  for (const int ranks : {1024, 65536, 100000}) {
    const Grid grid = candidate_grids(Indices{8192, 8192, 8192}, ranks, Grid{0, 0, 16}).front();
    const Indices shape{64 * Index{grid[0]}, 64 * Index{grid[1]}, 64 * Index{grid[2]}};
    const Plan plan = plan_halo_update(Decomposition::even(shape, grid), ranks / 3,
                                       {{1, 1, 1}, {true, true, true}});
    Index cells = 0;
    for (const Message& message : plan.sends) cells += message.volume();
    EXPECT_EQ(plan.sends.size(), 26U) << ranks;
    EXPECT_EQ(cells, 66 * 66 * 66 - 64 * 64 * 64) << ranks;
  }
}

// A table over ranks would not fit in memory here.
TEST(Plan, TouchesOnlyPeersAmongABillionRanks) {
  const Indices shape{1 << 20, 1 << 20, 1 << 20};
  const Decomposition blocks = Decomposition::even(shape, Grid{1000, 1000, 1000});
  EXPECT_EQ(plan_exchange(blocks, blocks, 0, {{2, 2, 2}, {true, true, true}}).sends.size(), 26U);
  EXPECT_EQ(plan_exchange(blocks, blocks.gathered(5), 123456789).sends.size(), 1U);
  const Decomposition rows = Decomposition::even(shape, Grid{1000000, 1000, 1});
  const Decomposition columns = Decomposition::even(shape, Grid{1000000, 1, 1000});
  EXPECT_EQ(plan_exchange(rows, columns, 123456789).receives.size(), 999U);
}

}  // namespace
}  // namespace jaxmpi
