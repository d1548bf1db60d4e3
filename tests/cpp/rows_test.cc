#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <vector>

#include "base/error.h"
#include "kernels/row_copy.h"
#include "uneven/shares.h"

namespace jaxmpi {
namespace {

TEST(RowCopy, AnyWidthInPiecesThatCutRows) {
  constexpr std::size_t kRows = 23;
  std::mt19937 random(0);
  std::vector<RowIndex> order(kRows);
  std::iota(order.begin(), order.end(), 0);
  for (std::size_t width = 1; width < 140; ++width) {
    std::shuffle(order.begin(), order.end(), random);
    std::vector<std::byte> rows(kRows * width);
    for (std::byte& byte : rows) byte = static_cast<std::byte>(random());
    std::vector<std::byte> stream(rows.size());
    std::vector<std::byte> back(rows.size());

    const Range whole{0, rows.size()};
    const std::size_t step = 1 + random() % (4 * width);
    for (std::size_t index = 0; index < whole.piece_count(step); ++index) {
      const Range range = whole.piece(index, step);
      gather_rows(rows.data(), width, order.data(), range, &stream[range.begin]);
      scatter_rows(back.data(), width, order.data(), range, &stream[range.begin]);
    }
    for (std::size_t at = 0; at < stream.size(); ++at) {
      ASSERT_EQ(stream[at], rows[order[at / width] * width + at % width]) << width;
    }
    ASSERT_EQ(back, rows) << width;
  }
}

using RowsByRank = std::map<int, std::vector<RowIndex>>;

RowsByRank sorted(const std::vector<std::int32_t>& destinations, int rank, int ranks) {
  Buffer room;
  const Shares shares = shares_of_destinations(destinations, rank, ranks, room);
  RowsByRank found;
  const auto add = [&](int peer, Range rows) {
    found[peer].assign(shares.order + rows.begin, shares.order + rows.end);
  };
  for (const auto& [peer, rows] : shares.others) {
    EXPECT_TRUE(found.empty() || found.rbegin()->first < peer);
    add(peer, rows);
  }
  if (shares.own.size() != 0) add(rank, shares.own);
  return found;
}

TEST(Shares, NameOnlyTheRanksThatGetRowsAndKeepTheirOrder) {
  std::mt19937 random(0);
  for (int trial = 0; trial < 300; ++trial) {
    const int ranks = 1 << (trial % 17);
    std::vector<int> choices{kPadding};
    std::generate_n(std::back_inserter(choices), 1 + trial % 7, [&] { return random() % ranks; });
    std::vector<std::int32_t> destinations(random() % 1000);
    RowsByRank expected;
    for (RowIndex row = 0; row < destinations.size(); ++row) {
      destinations[row] = choices[random() % choices.size()];
      if (destinations[row] != kPadding) expected[destinations[row]].push_back(row);
    }
    ASSERT_EQ(sorted(destinations, choices.back(), ranks), expected);
  }
}

TEST(Shares, ARefusalLeavesNothingBehind) {
  EXPECT_THROW(sorted({1, 2, 3}, 0, 3), Error);
  EXPECT_THROW(sorted({1, -2}, 0, 3), Error);
  EXPECT_EQ(sorted({2, 1, 2}, 0, 3), (RowsByRank{{1, {1}}, {2, {0, 2}}}));
}

}  // namespace
}  // namespace jaxmpi
