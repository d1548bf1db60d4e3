#include "fft/pass.h"

#include <algorithm>

#include "base/cache.h"
#include "fft/route.h"
#include "fft/tiling.h"

namespace jaxmpi::fft {
namespace {

// Ranks must cut their tiles alike, so these do not follow the processor.
constexpr Index kTileBytes = Index{128} << 10;
// Messages are larger while a tile stays a small part of the block.
constexpr Index kSmallMessageBytes = Index{16} << 10;
constexpr Index kLargeMessageBytes = Index{64} << 10;
constexpr Index kTilesPerBlock = 16;
constexpr Index kPageBytes = 4096;
constexpr Index kCacheOfSkylakeCore = Index{1} << 20;

// The part of `move` that starts in `tile`, counted from its corner, and ends in `cells`.
Move clipped(Move move, const Box& tile, Interval cells) {
  for (std::size_t axis = 0; axis < move.shape.size(); ++axis) {
    const Index shift = move.to[axis] - move.from[axis];
    Interval from = Interval{0, move.shape[axis]}.shifted(move.from[axis]);
    from = from.intersect(Interval{0, tile.shape[axis]}.shifted(tile.start[axis]));
    if (axis + 1 == move.shape.size()) from = from.shifted(shift).intersect(cells).shifted(-shift);
    move.from[axis] = from.start - tile.start[axis];
    move.to[axis] = from.start + shift;
    move.shape[axis] = from.length();
  }
  return move;
}

}  // namespace

class Pass::Builder {
 public:
  Builder(Pass& pass, const PassSpec& spec, const Block& source, const Block& target, int rank)
      : pass_(pass),
        spec_(spec),
        source_(source),
        target_(target),
        source_shape_(spec.source.block(rank).shape),
        plan_(plan_exchange(spec.transformed, spec.target, rank)) {
    for (const PassSpec::Step& step : spec.steps) axes_.push_back(step.axis);
  }

  void build(Engine engine) {
    for (const auto& [axis, type] : spec_.steps) {
      const Index lines = product(source_shape_) / std::max<Index>(source_shape_[axis], 1);
      const auto& transform = pass_.transforms_.emplace_back(plan_lines(engine, type, lines));
      pass_.engine_scratch_bytes_ =
          std::max(pass_.engine_scratch_bytes_, transform->scratch_bytes());
    }
    const Indices largest = largest_block(spec_.transformed);
    const Index cell_bytes = target_[0].view.cell_bytes;
    const Index for_peers =
        std::clamp(product(largest) * cell_bytes / kTilesPerBlock, spec_.peers * kSmallMessageBytes,
                   spec_.peers * kLargeMessageBytes);
    const Index cells = axes_.empty() ? std::numeric_limits<Index>::max() / 2
                                      : std::max(kTileBytes, for_peers) / cell_bytes;
    for (const Box& box : cut_into_tiles(largest, axes_, cells)) {
      tile_ = &pass_.tiles_.emplace_back();
      const std::optional<View> result = transform(box);
      if (result) keep(box, *result);
      if (result) add_messages(tile_->sends, plan_.sends, box, &*result);
      add_messages(tile_->receives, plan_.receives, box, nullptr);
    }
  }

 private:
  // Where the transformed tile is, unless it is empty or is already in its place.
  std::optional<View> transform(const Box& box) {
    Indices shape = source_shape_;
    for (int axis = 0; axis < static_cast<int>(shape.size()); ++axis) {
      if (std::ranges::contains(axes_, axis)) continue;
      shape[axis] = std::clamp<Index>(shape[axis] - box.start[axis], 0, box.shape[axis]);
    }
    if (product(shape) == 0) return std::nullopt;
    View at = source_[0].view.from(box.start);
    if (axes_.empty()) return at;
    const Box cells{box.start, shape};
    tile_->source = at.rows(clipped({box.start, box.start, shape}, cells, source_[0].cells).shape);

    Indices spectral_shape = shape;
    spectral_shape[axes_[0]] = spec_.steps[0].type.modes();
    const TileLayout tile(0, spectral_shape, axes_, spec_.steps[0].type.complex_bytes());
    // A backward real step may overwrite its input.
    const bool is_read_in_place = is_direct(source_, axes_[0]) || loads_near();
    if (spec_.steps[0].type.kind == Kind::kRealBackward || !is_read_in_place) {
      at = spec_.steps[0].type.kind == Kind::kRealForward ? real_tile(tile, shape) : use(tile);
      fetch(cells, at);
    }
    for (std::size_t index = 0; index < axes_.size(); ++index) {
      const auto [axis, type] = spec_.steps[index];
      const bool last = index + 1 == axes_.size();
      const bool real_out = type.kind == Kind::kRealBackward;
      const bool in_place =
          last && spec_.peers == 0 && (is_direct(target_, axis) || stores_near(index));
      if (real_out && spec_.transposed) reweigh(at, shape, axis, type, 0.5);
      shape[axis] = real_out ? type.length : type.modes();
      const View to = in_place   ? target_[0].view.from(box.start)
                      : real_out ? real_tile(tile, shape)
                                 : use(tile);
      add_lines(index, at, to, shape, last ? spec_.scale : 1);
      if (type.kind == Kind::kRealForward && spec_.transposed) reweigh(to, shape, axis, type, 2);
      if (in_place) return std::nullopt;
      at = to;
    }
    return at;
  }

  // Only lines that are contiguous are worked on where they lie. Others are quicker to copy a row
  // at a time, since a block's strides tend to put a line's values in the same set of a cache.
  static bool is_direct(const Block& block, int axis) {
    return block.size() == 1 && block[0].view.strides[axis] == block[0].view.cell_bytes;
  }

  bool is_visited_once(const Block& block, std::size_t step) const {
    return block.size() == 1 && pass_.transforms_[step]->visits_once() &&
           !spec_.steps[step].type.is_real();
  }

  // On Skylake, a copy gains nothing if the block fits in a core's own cache.
  bool loads_near() const {
    return cache::kIsSkylake && is_visited_once(source_, 0) &&
           product(source_shape_) * source_[0].view.cell_bytes <= kCacheOfSkylakeCore;
  }

  // Storing each value once, less than a page from the last, costs less than a copy. On Skylake, so
  // does storing it where it was just read.
  bool stores_near(std::size_t step) const {
    const View& to = target_[0].view;
    const bool was_just_read = cache::kIsSkylake && to.memory == source_[0].view.memory;
    return is_visited_once(target_, step) &&
           (to.strides[axes_[step]] <= kPageBytes || was_just_read);
  }

  View use(const TileLayout& tile) {
    pass_.tile_bytes_ = std::max<std::size_t>(pass_.tile_bytes_, tile.end);
    return tile.view;
  }

  View real_tile(const TileLayout& after, const Indices& shape) {
    return use({after.end, shape, axes_, after.view.cell_bytes / 2});
  }

  void add_copy(const View& from, const View& to, const Move& move,
                Stores stores = Stores::kCached) {
    if (product(move.shape) == 0) return;
    const BoxCopy copy(from.from(move.from).box(move.shape), to.from(move.to).box(move.shape),
                       stores);
    tile_->actions.emplace_back([copy, from = from.memory, to = to.memory](
                                    const Memories& in, Prefetcher&) { copy(in[from], in[to]); });
  }

  void fetch(const Box& box, const View& tile) {
    for (const BlockPart& part : source_) {
      const Move move = clipped({box.start, box.start, box.shape}, box, part.cells);
      add_copy(part.view, tile, {move.to, move.from, move.shape});
    }
  }

  void keep(const Box& box, const View& tile) {
    if (!plan_.kept) return;
    for (const BlockPart& part : target_) {
      add_copy(tile, part.view, clipped(*plan_.kept, box, part.cells), spec_.stores);
    }
  }

  void add_lines(std::size_t step, const View& in, const View& out, const Indices& shape,
                 double scale) {
    const int axis = axes_[step];
    tile_->values += product(shape) / shape[axis] * spec_.steps[step].type.modes();
    tile_->actions.emplace_back(
        [transform = pass_.transforms_[step].get(), in, out, axis, scale,
         batches = Batches(in, out, shape, axis)](const Memories& at, Prefetcher& ahead) {
          for (const auto& [from, to] : batches.offsets) {
            transform->run({{at[in.memory] + from, in.strides[axis], batches.in_gap},
                            {at[out.memory] + to, out.strides[axis], batches.out_gap},
                            batches.count,
                            scale},
                           at[kEngineScratch], ahead);
          }
        });
  }

  // A real transform's transpose is the opposite transform, with the modes conjugated, and weighted
  // if they stand for two: all do but the mean and the Nyquist mode.
  void reweigh(const View& modes, Indices shape, int axis, LineType type, double weight) {
    const auto add = [&](Index first, Index count, double real, double imag) {
      shape[axis] = count;
      View some = modes;
      some.offset += first * modes.strides[axis];
      tile_->actions.emplace_back(
          [=, rows = some.rows(shape), memory = modes.memory](const Memories& in, Prefetcher&) {
            multiply(in[memory], rows, type.is_double, real, imag);
          });
    };
    add(0, 1, 1, -1);
    add(1, (type.length - 1) / 2, weight, -weight);
    if (type.length % 2 == 0) add(type.length / 2, 1, 1, -1);
  }

  // Those that are sent come from `tile`.
  void add_messages(Messages& to, const std::vector<Message>& messages, const Box& box,
                    const View* tile) const {
    for (const Message& message : messages) {
      PackedBoxes boxes;
      for (const Move& whole : message.moves) {
        for (const BlockPart& part : target_) {
          const Move move = clipped(whole, box, part.cells);
          if (product(move.shape) == 0) continue;
          const View view = tile != nullptr ? tile->from(move.from) : part.view.from(move.to);
          boxes.append(view.memory, view.box(move.shape), spec_.stores);
        }
      }
      if (boxes.bytes() == 0) continue;
      to.transfers.push_back({message.peer, boxes.bytes()});
      to.boxes.push_back(std::move(boxes));
    }
  }

  Pass& pass_;
  const PassSpec& spec_;
  const Block& source_;
  const Block& target_;
  Indices source_shape_;
  Plan plan_;
  std::vector<int> axes_;
  Tile* tile_ = nullptr;
};

class Pass::Delivery final : public Packer {
 public:
  Delivery(const Tile& tile, const Memories& memories) : tile_(tile), memories_(memories) {}

  void pack(std::size_t send, std::size_t offset, std::span<std::byte> piece) override {
    tile_.sends.boxes[send].pack({memories_.data(), memories_.size()}, offset, piece);
  }

  void unpack(std::size_t receive, std::size_t offset, std::span<const std::byte> piece) override {
    tile_.receives.boxes[receive].unpack(memories_, offset, piece);
  }

 private:
  const Tile& tile_;
  const Memories& memories_;
};

Pass::Pass(const PassSpec& spec, const Block& source, const Block& target, int rank,
           Engine engine) {
  Builder(*this, spec, source, target, rank).build(engine);
}

void Pass::add_traffic(Traffic& traffic) const {
  for (const Tile& tile : tiles_) {
    for (const Transfer& send : tile.sends.transfers) {
      traffic.peers.insert(send.peer);
      traffic.bytes += send.bytes;
      ++traffic.messages;
    }
  }
}

void Pass::compute(std::size_t tile, std::size_t next, const Memories& memories) const {
  Prefetcher ahead;
  if (next < tiles_.size()) ahead = {tiles_[next].source, memories, tiles_[tile].values};
  for (const auto& action : tiles_[tile].actions) action(memories, ahead);
}

void Pass::deliver(std::size_t index, const Memories& memories, Turn& turn) const {
  const Tile& tile = tiles_[index];
  if (tile.sends.transfers.empty() && tile.receives.transfers.empty()) return;
  Delivery delivery(tile, memories);
  exchange(turn, tile.sends.transfers, tile.receives.transfers, delivery);
}

}  // namespace jaxmpi::fft
