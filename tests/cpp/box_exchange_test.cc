#include "grid/box_exchange.h"

#include <gtest/gtest.h>

#include <functional>
#include <vector>

#include "random_layouts.h"
#include "thread_ranks.h"

namespace jaxmpi {
namespace {

// Small enough that most messages take several pieces.
constexpr std::size_t kShortChunk = 256;

void on_ranks(int ranks, const std::function<void(Turn&)>& body) {
  on_threads(ranks, kShortChunk, [&body](Communicator& communicator) {
    Turn turn(communicator, {});
    body(turn);
  });
}

// Runs a plan on `source` and, in the same exchange, on a narrower copy of it.
Indices carry_out(Turn& turn, const Plan& plan, const Indices& source, Delivery delivery) {
  Indices wide = plan.in_place ? source : Indices(product(plan.target_shape), -1);
  const std::vector<std::uint8_t> narrow_source(source.begin(), source.end());
  std::vector<std::uint8_t> narrow(wide.begin(), wide.end());
  const std::array targets{reinterpret_cast<std::byte*>(narrow.data()),
                           reinterpret_cast<std::byte*>(wide.data())};
  std::array sources{reinterpret_cast<const std::byte*>(narrow_source.data()),
                     reinterpret_cast<const std::byte*>(source.data())};
  if (plan.in_place) std::ranges::copy(targets, sources.begin());
  const std::array fields{Field{Dtype::kUint8}, Field{Dtype::kInt64}};
  BoxExchange(plan, fields, delivery).run(turn, sources, targets);
  EXPECT_EQ(narrow, std::vector<std::uint8_t>(wide.begin(), wide.end()));
  return wide;
}

Indices mapped(Indices cells, const std::function<Index(Index)>& value_of) {
  std::ranges::transform(cells, cells.begin(), value_of);
  return cells;
}

TEST(BoxExchange, PadsUpdatesAndFolds) {
  RandomLayouts random;
  for (int trial = 0; trial < 60; ++trial) {
    const int ranks = random.between(1, 9);
    const auto shape_and_halo = random.shape_and_halo(14);
    const Indices& shape = shape_and_halo.first;
    const Halo& halo = shape_and_halo.second;
    const Halo no_halo{Indices(shape.size(), 0), halo.periodic};
    const Decomposition layout = random.decomposition(shape, ranks);

    Indices sums(product(shape));
    for (int rank = 0; rank < ranks; ++rank) {
      for (const Index cell : expected_cells(layout, rank, halo)) {
        if (cell != kWall) sums[cell] += cell;
      }
    }
    on_ranks(ranks, [&](Turn& turn) {
      const Indices block = expected_cells(layout, turn.rank(), no_halo);
      const Indices padded = expected_cells(layout, turn.rank(), halo);
      const Plan pad = plan_exchange(layout, layout, turn.rank(), halo);
      EXPECT_EQ(carry_out(turn, pad, block, Delivery::kCopy),
                mapped(padded, [](Index cell) { return cell == kWall ? 0 : cell; }));
      EXPECT_EQ(carry_out(turn, reversed(pad), padded, Delivery::kAdd),
                mapped(block, [&](Index cell) { return sums[cell]; }));

      Indices stale = mapped(padded, [](Index cell) { return cell == kWall ? kWall : -1; });
      for (Index flat = 0; flat < std::ssize(block); ++flat) {
        stale[ravel(halo.widths, unravel(flat, pad.source_shape), pad.target_shape)] = block[flat];
      }
      const Plan update = plan_halo_update(layout, turn.rank(), halo);
      EXPECT_EQ(carry_out(turn, update, stale, Delivery::kCopy), padded);
    });
  }
}

}  // namespace
}  // namespace jaxmpi
