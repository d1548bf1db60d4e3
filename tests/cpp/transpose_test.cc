#include "kernels/transpose.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

namespace jaxmpi {
namespace {

TEST(Transpose, MovesEveryCellOfRandomMatrices) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 60; ++trial) {
    const Matrices shape{random() % 4, random() % 300, random() % 300, 1UZ << (trial % 5)};
    const auto [count, rows, columns, cell] = shape;
    std::vector<std::byte> input(count * rows * columns * cell);
    std::ranges::generate(input, [&] { return static_cast<std::byte>(random()); });
    std::vector<std::byte> expected(input.size());
    for (std::size_t at = 0; at < count * rows * columns; ++at) {
      const std::size_t matrix = at / (rows * columns), row = at / columns % rows;
      const std::size_t moved = (matrix * columns + at % columns) * rows + row;
      std::copy_n(&input[at * cell], cell, &expected[moved * cell]);
    }
    std::vector<std::byte> output(input.size());
    transpose(shape, input.data(), output.data(), 1 + trial % 3);
    EXPECT_TRUE(output == expected) << "trial " << trial;
  }
}

}  // namespace
}  // namespace jaxmpi
