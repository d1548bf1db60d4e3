#include "kernels/transpose.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "base/buffer.h"
#include "base/bytes.h"

namespace jaxmpi {
namespace {

void expect_transposed(const Matrices& shape, int threads, std::mt19937& random) {
  const auto [count, rows, columns, cell] = shape;
  std::vector<std::byte> input(count * rows * columns * cell);
  std::ranges::generate(input, [&] { return static_cast<std::byte>(random()); });
  std::vector<std::byte> expected(input.size());
  for (std::size_t at = 0; at < count * rows * columns; ++at) {
    const std::size_t matrix = at / (rows * columns), row = at / columns % rows;
    const std::size_t moved = (matrix * columns + at % columns) * rows + row;
    std::copy_n(&input[at * cell], cell, &expected[moved * cell]);
  }
  Buffer buffer;
  std::byte* output = buffer.reserve(input.size());
  transpose(shape, input.data(), output, threads);
  EXPECT_TRUE(std::equal(expected.begin(), expected.end(), output))
      << count << " x " << rows << " x " << columns << " x " << cell;
}

TEST(Transpose, MovesEveryCellOfRandomMatrices) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 60; ++trial) {
    const Matrices shape{random() % 4, random() % 300, random() % 300, 1UZ << (trial % 5)};
    expect_transposed(shape, 1 + trial % 3, random);
  }
}

TEST(Transpose, MovesEveryCellOfMatricesThatAreStreamed) {
  std::mt19937 random(2);
  for (std::size_t cell = 1; cell <= 16; cell *= 2) {
    expect_transposed({2, 131 * kCacheLine / cell, 141, cell}, 1, random);
  }
  expect_transposed({1, 72, 8001, 8}, 2, random);
}

}  // namespace
}  // namespace jaxmpi
