#include <gtest/gtest.h>
#include <malloc.h>

#include <chrono>
#include <complex>
#include <map>
#include <numbers>
#include <random>
#include <sstream>
#include <vector>

#include "base/error.h"
#include "fft/builtin_engine.h"
#include "fft/route.h"
#include "fft/tiling.h"
#include "fft/transform.h"

namespace jaxmpi::fft {
namespace {

using Line = std::vector<std::complex<double>>;

Line by_definition(Line in, LineType type) {
  const Index length = type.length;
  for (Index k = std::ssize(in); k < length; ++k) in.push_back(std::conj(in[length - k]));
  const bool forward = type.kind == Kind::kForward || type.kind == Kind::kRealForward;
  Line roots, out(length);
  for (Index k = 0; k < length; ++k) {
    roots.push_back(std::polar(1.0, (forward ? -2 : 2) * std::numbers::pi * k / length));
  }
  for (Index k = 0; k < length; ++k) {
    for (Index j = 0; j < length; ++j) out[k] += in[j] * roots[j * k % length];
  }
  return out;
}

// Lines that are the rows of a matrix, or its columns.
template <class T>
struct Matrix {
  Index count, length, parts;
  bool columns;
  std::vector<T> numbers = std::vector<T>(count * length * parts);

  Index step() const { return parts * (columns ? count : 1); }
  Index gap() const { return parts * (columns ? 1 : length); }
  template <class Byte>
  Lines<Byte> lines() {
    return {reinterpret_cast<Byte*>(numbers.data()), step() * Index{sizeof(T)},
            gap() * Index{sizeof(T)}};
  }
  Line line(Index index) const {
    Line values;
    for (Index j = 0; j < length; ++j) {
      const T* at = &numbers[index * gap() + j * step()];
      values.emplace_back(at[0], parts == 2 ? at[1] : 0);
    }
    return values;
  }
};

template <class T>
void check_builtin(LineType type, bool columns_in, bool columns_out, double tolerance) {
  constexpr Index kCount = 19;
  const bool real_in = type.kind == Kind::kRealForward, real_out = type.kind == Kind::kRealBackward;
  Matrix<T> in{kCount, real_in ? type.length : type.modes(), real_in ? 1 : 2, columns_in};
  std::mt19937 random(type.length);
  for (T& number : in.numbers) number = std::uniform_real_distribution<T>(-1, 1)(random);

  const auto with = [&](InstructionSet set) {
    Matrix<T> out{kCount, real_out ? type.length : type.modes(), real_out ? 1 : 2, columns_out};
    const auto transform = plan_builtin_lines(type, set);
    struct alignas(64) CacheLine {};
    std::vector<CacheLine> scratch(transform->scratch_bytes() / 64);
    Prefetcher idle;
    transform->run(
        {in.template lines<const std::byte>(), out.template lines<std::byte>(), kCount, 0.5},
        reinterpret_cast<std::byte*>(scratch.data()), idle);
    return out;
  };
  std::map<Index, Line> expected;
  for (const Index index : {0, 5, 10, 18}) expected[index] = by_definition(in.line(index), type);
  for (const InstructionSet set :
       {InstructionSet::kPortable, InstructionSet::kAvx2, InstructionSet::kAvx512}) {
    if (set > best_instruction_set()) continue;
    const Matrix<T> out = with(set);
    for (const auto& [index, line] : expected) {
      const Line actual = out.line(index);
      for (Index k = 0; k < out.length; ++k) {
        const auto error = 2.0 * actual[k] - (real_out ? line[k].real() : line[k]);
        ASSERT_LT(std::abs(error), tolerance * std::sqrt(type.length)) << type.length << " " << k;
      }
    }
  }
}

TEST(BuiltinEngine, MatchesTheDefinitionWithEveryInstructionSet) {
  Indices lengths{49, 64, 97, 121, 143, 144, 150, 169, 202, 225, 256, 289, 360, 400, 1024, 2400};
  for (Index length = 1; length <= 40; ++length) lengths.push_back(length);
  int variant = 0;
  for (const Index length : lengths) {
    for (const Kind kind :
         {Kind::kForward, Kind::kBackward, Kind::kRealForward, Kind::kRealBackward}) {
      const bool columns_in = ++variant % 3 == 0, columns_out = variant % 5 < 2;
      check_builtin<float>({kind, length, false}, columns_in, columns_out, 2e-6);
      check_builtin<double>({kind, length, true}, columns_out, columns_in, 2e-14);
    }
  }
}

using Grid = std::vector<int>;

std::vector<Grid> grids_on_route(const Indices& shape, const Grid& grid, bool real = false,
                                 const Grid& end = {}) {
  const std::vector<int> axes{0, 1, 2};
  std::vector<Grid> grids;
  for (const Stage& stage : plan_route(Decomposition::even(shape, grid), axes, real, end)) {
    grids.push_back(stage.after.grid());
  }
  return grids;
}

TEST(Route, TakesTheFewestExchangesThatKeepRanksBusy) {
  using Grids = std::vector<Grid>;
  const Indices cube{256, 256, 256};
  EXPECT_EQ(grids_on_route(cube, {4, 1, 1}), (Grids{{4, 1, 1}, {1, 4, 1}}));
  EXPECT_EQ(grids_on_route(cube, {2, 2, 1}), (Grids{{2, 2, 1}, {1, 1, 4}}));
  EXPECT_EQ(grids_on_route(cube, {32, 32, 1}).size(), 3U);
  EXPECT_EQ(grids_on_route(cube, {1, 1, 2}, true), (Grids{{1, 1, 2}, {2, 1, 1}, {1, 2, 1}}));
}

TEST(Route, GoesStraightToAGivenGrid) {
  using Grids = std::vector<Grid>;
  const Indices cube{256, 256, 256};
  EXPECT_EQ(grids_on_route(cube, {4, 1, 1}, false, {1, 1, 4}), (Grids{{4, 1, 1}, {1, 1, 4}}));
  EXPECT_EQ(grids_on_route(cube, {2, 2, 1}, false, {1, 2, 2}).size(), 3U);
  EXPECT_EQ(grids_on_route(cube, {2, 2, 1}, true, {2, 2, 1}).size(), 3U);
}

TEST(Tiling, PlanesAcrossRowsTakeWholeCacheLinesOfThem) {
  const std::array axes{0, 1};
  for (const auto& [block_row, tile_row] : {std::pair{128, 16}, {40, 8}, {3, 1}}) {
    EXPECT_EQ(cut_into_tiles({256, 256, block_row}, axes, 1 << 14).front().shape,
              (Indices{256, 256, tile_row}));
  }
}

TEST(Transform, NeedsLittleMoreThanABlockOfWorkspace) {
  for (const Grid& grid : {Grid{1, 1, 1}, Grid{2, 1, 1}, Grid{2, 2, 1}, Grid{2, 2, 2}}) {
    for (const int flags : {0, 1, 2, 3}) {
      const Transform transform({.physical = Decomposition::even(Indices{256, 256, 256}, grid),
                                 .axes = {0, 1, 2},
                                 .real = flags % 2 == 1,
                                 .inverse = flags / 2 == 1},
                                0);
      // Pencils' modes are split along the last axis, so their tiles hold several planes.
      const double blocks = grid[2] > 1 ? 1.1 : grid[1] > 1 ? 0.55 : 0.06;
      EXPECT_LT(transform.workspace_bytes(), blocks * transform.output_bytes()) << flags;
    }
  }
}

// With --gtest_output=json, this gives the figures for large jobs.
TEST(Transform, StaysInProportionOnManyRanks) {
  for (const auto& [length, side] : {std::pair{2048, 32}, {4096, 256}, {8192, 256}}) {
    const Decomposition pencils = Decomposition::even(Indices(3, length), Grid{side, side, 1});
    const std::size_t before = mallinfo2().uordblks;
    const auto start = std::chrono::steady_clock::now();
    const Transform transform({.physical = pencils, .axes = {0, 1, 2}}, side + 1);
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    const std::size_t plan_bytes = mallinfo2().uordblks - before, block = transform.input_bytes();
    const Traffic traffic = transform.traffic();
    // While every rank can have a slab, one exchange does; after that, rows and columns meet.
    const bool slabs = side * side <= length;
    EXPECT_EQ(std::ssize(traffic.peers), slabs ? side * side - 1 : 2 * (side - 1));
    EXPECT_LT(traffic.bytes, (slabs ? 1 : 2) * block);
    EXPECT_GE(traffic.bytes / traffic.messages, 16U << 10U);
    EXPECT_LT(transform.workspace_bytes(),
              (slabs ? 0 : block) + traffic.peers.size() * (20U << 10U));
    EXPECT_LT(plan_bytes, block / 8);
    std::ostringstream figures;
    figures << traffic.peers.size() << " peers, " << traffic.messages << " messages, "
            << traffic.bytes << " bytes sent, workspace " << transform.workspace_bytes()
            << ", plan " << plan_bytes << " in " << time.count() << " ms";
    RecordProperty(std::to_string(length) + " cubed on " + std::to_string(side * side),
                   figures.str());
  }
}

}  // namespace
}  // namespace jaxmpi::fft
