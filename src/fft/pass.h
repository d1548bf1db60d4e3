// One sweep over a rank's block: some axes are transformed, a cache-sized tile at a time, and each
// tile goes to its place in the next array, here or on other ranks, while it is still in cache.
#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "fft/engine.h"
#include "fft/view.h"
#include "layout/plan.h"
#include "transport/exchange.h"

namespace jaxmpi::fft {

// A block in memory. It may be cut along its last axis, at the same cell on every rank.
struct BlockPart {
  View view;
  Interval cells{0, std::numeric_limits<Index>::max()};
};
using Block = std::vector<BlockPart>;

// Axis 0 of every layout is the batch.
struct PassSpec {
  struct Step {
    int axis;
    LineType type;
  };

  Decomposition source;
  Decomposition transformed;
  Decomposition target;
  std::vector<Step> steps;  // a real one is first if it is forward, and else last
  int peers = 0;            // about how many each rank has; 0 if nothing is exchanged
  double scale = 1;
  bool transposed = false;          // a real step is the transpose of its opposite, not the inverse
  Stores stores = Stores::kCached;  // of tiles in the target
};

// What a rank sends.
struct Traffic {
  std::set<int> peers;
  std::size_t messages = 0;
  std::size_t bytes = 0;
};

class Pass {
 public:
  Pass(const PassSpec& spec, const Block& source, const Block& target, int rank, Engine engine);

  std::size_t tile_count() const { return tiles_.size(); }
  void add_traffic(Traffic& traffic) const;
  // What each thread needs.
  std::size_t tile_bytes() const { return tile_bytes_; }
  std::size_t engine_scratch_bytes() const { return engine_scratch_bytes_; }

  // Tiles may be computed in any order and at once. All ranks deliver them in order. `next` is a
  // guess at this thread's next tile.
  void compute(std::size_t tile, std::size_t next, const Memories& memories) const;
  void deliver(std::size_t tile, const Memories& memories, Turn& turn) const;

 private:
  class Builder;
  class Delivery;

  struct Messages {
    std::vector<Transfer> transfers;
    std::vector<PackedBoxes> boxes;
  };
  struct Tile {
    std::vector<std::function<void(const Memories&, Prefetcher&)>> actions;
    std::vector<Rows> source;
    Index values = 0;  // that it transforms, over all steps
    Messages sends;
    Messages receives;
  };

  std::vector<std::unique_ptr<LineTransform>> transforms_;  // one for each step
  std::vector<Tile> tiles_;
  std::size_t tile_bytes_ = 0;
  std::size_t engine_scratch_bytes_ = 0;
};

}  // namespace jaxmpi::fft
