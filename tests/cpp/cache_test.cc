#include "base/cache.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <random>
#include <vector>

#include "kernels/fused_copy.h"
#include "kernels/instruction_set.h"

namespace jaxmpi {
namespace {

TEST(Cache, CopiesExactlyAtEveryDistanceWithinAPage) {
  constexpr std::size_t kHalf = std::size_t{4} * 4096;
  std::mt19937 random(1);
  std::vector<std::byte> start(2 * kHalf);
  std::ranges::generate(start, [&] { return static_cast<std::byte>(random()); });
  for (const std::size_t bytes : {0, 1024, 1025, 2048, 2049, 4096, 10'001}) {
    for (std::size_t to = kHalf - 1; to < kHalf + 34; ++to) {
      std::vector<std::byte> found = start;
      std::vector<std::byte> expected = start;
      cache::copy(&found[to], found.data(), bytes);
      std::copy_n(start.data(), bytes, &expected[to]);
      ASSERT_EQ(found, expected) << bytes << " bytes to " << to;
      found = start;
      cache::take(&found[to], found.data(), bytes);
      ASSERT_EQ(found, expected) << bytes << " bytes to " << to << ", in steps";
      if (best_instruction_set() == InstructionSet::kPortable) continue;
      found = start;
      cache::copy_fetching_ahead(&found[to], found.data(), bytes);
      ASSERT_EQ(found, expected) << bytes << " bytes to " << to << ", fetching ahead";
    }
  }
}

TEST(Cache, StepsCoverEachByteOnceOnEveryProcessor) {
  for (const std::size_t bytes : {0, 1, 1024, 1025, 2048, 10'001}) {
    const std::vector<std::byte> data(bytes);
    std::size_t done = 0;
    const auto read = [&done](std::size_t at, std::size_t count) {
      EXPECT_EQ(at, done);
      EXPECT_LE(count, cache::kTakingStep);
      done += count;
    };
    cache::take_in_steps(data.data(), bytes, read, /*fetches=*/true);
    EXPECT_EQ(done, bytes);
  }
}

TEST(Cache, FusedCopiesWriteTheirTargetsAndNothingElse) {
  constexpr std::size_t kThird = 1024;
  std::mt19937 random(2);
  std::vector<std::byte> start(3 * kThird);
  std::ranges::generate(start, [&] { return static_cast<std::byte>(random()); });
  for (std::size_t bytes = 0; bytes < 300; ++bytes) {
    const std::size_t from = random() % 64;
    const std::size_t near = kThird + random() % 64;
    const std::size_t far = 2 * kThird + random() % 64;
    std::vector<std::byte> found = start;
    std::vector<std::byte> expected = start;
    copy_to_both(&found[near], &found[far], &found[from], bytes);
    for (const std::size_t to : {near, far}) std::copy_n(&start[from], bytes, &expected[to]);
    ASSERT_EQ(found, expected) << bytes << " bytes to both";

    const std::size_t lines = round_down(bytes, kCacheLine);
    const std::size_t to = kThird / 2 + random() % 64;
    std::byte* kept = bytes % 2 == 0 ? &found[far + 1] : nullptr;
    copy_and_refill(&found[to], {&found[near], &found[from + 1], lines}, kept);
    std::copy_n(&expected[near], lines, &expected[to]);
    std::copy_n(&start[from + 1], lines, &expected[near]);
    if (kept != nullptr) std::copy_n(&start[from + 1], lines, &expected[far + 1]);
    ASSERT_EQ(found, expected) << lines << " bytes, refilling";
  }
}

}  // namespace
}  // namespace jaxmpi
