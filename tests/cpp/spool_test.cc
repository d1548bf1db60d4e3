#include "transport/spool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <span>
#include <vector>

namespace jaxmpi::spool {
namespace {

class Spool : public testing::Test {
  void SetUp() override {
    if (open(our_name()) == nullptr) GTEST_SKIP() << "this system has no memfd_create";
  }
};

TEST_F(Spool, BlocksThatAreHeldNeverOverlap) {
  std::mt19937 random(1);
  std::vector<std::pair<Block, std::size_t>> held(40);
  for (int step = 0; step < 2000; ++step) {
    const std::size_t index = random() % held.size();
    const auto mark = static_cast<std::byte>(index);
    auto& [block, bytes] = held[index];
    if (block) {
      ASSERT_EQ(std::ranges::count(std::span(block.data(), bytes), mark), bytes);
    }
    bytes = random() % 5000;
    block = Block::allocate(bytes);
    std::fill_n(block.data(), bytes, mark);
  }
}

TEST_F(Spool, RoomComesBackWithTheLastHold) {
  constexpr std::size_t kMoreThanHalf = kBytes / 2 + 1;
  const Block::Place place = Block::allocate(kMoreThanHalf).share();
  EXPECT_FALSE(Block::allocate(kMoreThanHalf));
  Block::take_over(open(our_name()), place);
  EXPECT_TRUE(Block::allocate(kMoreThanHalf));
  EXPECT_FALSE(Block::allocate(kBytes));
}

TEST_F(Spool, AFileOfAnotherNameIsNotOpened) {
  Name other = our_name();
  ++other.number;
  EXPECT_EQ(open(other), nullptr);
}

}  // namespace
}  // namespace jaxmpi::spool
