#include "fft/transform.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "base/bytes.h"
#include "base/cache.h"
#include "base/pipeline.h"
#include "fft/route.h"
#include "fft/tiling.h"

namespace jaxmpi::fft {
namespace {

// Axes share a pass while their planes are no larger.
constexpr Index kLargestPlaneBytes = Index{1} << 20;
// Less work does not repay starting a thread.
constexpr std::size_t kBytesPerThread = 1UZ << 20U;

Index complex_bytes(const TransformSpec& spec) { return spec.is_double ? 16 : 8; }

Decomposition with_batch(const Decomposition& layout, Index batch) {
  std::vector<Axis> axes = layout.axes();
  axes.insert(axes.begin(), Axis::even(batch, 1));
  return Decomposition(axes);
}

// Cuts the stage that ends a transform, which needs no exchange to do so, into cache-sized ones.
std::vector<Stage> cut_stage(const Stage& stage, Index cell_bytes) {
  std::vector<Stage> parts{{stage.before, {}, stage.after}};
  const bool has_whole_rows = std::ranges::contains(stage.axes, std::ssize(stage.after.axes()) - 1);
  Index bytes = cell_bytes * (has_whole_rows ? 1 : shortest_row(largest_block(stage.after).back()));
  for (const int axis : stage.axes) {
    const Index length = stage.after.axes()[axis].length();
    bytes *= length;
    if (bytes > kLargestPlaneBytes && !parts.back().axes.empty()) {
      parts.push_back({stage.after, {}, stage.after});
      bytes = cell_bytes * length * 16;
    }
    parts.back().axes.push_back(axis);
  }
  return parts;
}

PassSpec pass_of(const TransformSpec& spec, const Stage& stage) {
  const Decomposition source = with_batch(stage.before, spec.batch);
  const Decomposition target = with_batch(stage.after, spec.batch);
  PassSpec pass = spec.to_spectral() ? PassSpec{source, target, target, {}}
                                     : PassSpec{target, source, source, {}};
  pass.transposed = spec.transposed;
  for (const int axis : stage.axes) {
    Kind kind = spec.inverse ? Kind::kBackward : Kind::kForward;
    if (spec.real && axis == spec.axes.back()) {
      kind = spec.to_spectral() ? Kind::kRealForward : Kind::kRealBackward;
    }
    pass.steps.push_back({axis + 1, {kind, stage.before.axes()[axis].length(), spec.is_double}});
  }
  if (!pass.steps.empty() && pass.steps[0].type.kind == Kind::kRealBackward) {
    std::ranges::reverse(pass.steps);
  }
  return pass;
}

std::vector<PassSpec> passes_of(const TransformSpec& spec) {
  const std::vector<Stage> route =
      plan_route(spec.physical, spec.axes, spec.real, spec.spectral_grid);
  const std::size_t last = route.size() - 1;
  std::vector<PassSpec> passes;
  for (std::size_t done = 0; done < last; ++done) {
    const std::size_t here = spec.to_spectral() ? done : last - done;
    const std::size_t next = spec.to_spectral() ? here + 1 : here - 1;
    PassSpec& pass = passes.emplace_back(pass_of(spec, route[here]));
    pass.target = pass_of(spec, route[next]).source;
    pass.peers = route[std::max(here, next)].peers;
    const Index bytes = product(largest_block(pass.target)) * complex_bytes(spec);
    if (cache::is_worth_streaming(bytes / spec.threads)) pass.stores = Stores::kStreamed;
  }
  std::vector<Stage> ending = cut_stage(route[spec.to_spectral() ? last : 0], complex_bytes(spec));
  if (!spec.to_spectral()) std::ranges::reverse(ending);
  for (const Stage& stage : ending) {
    if (!stage.axes.empty()) passes.push_back(pass_of(spec, stage));
  }
  std::ranges::find_if(passes, [](const PassSpec& pass) { return !pass.steps.empty(); })->scale =
      spec.scale;
  return passes;
}

// Finds room for the arrays between passes, from the last one back. They use the output if they
// can, and else one of two regions of the workspace.
class Placement {
 public:
  Placement(const TransformSpec& spec, const std::vector<PassSpec>& passes, int rank)
      : blocks_(passes.size() + 1) {
    const Index physical_bytes = complex_bytes(spec) / (spec.real ? 2 : 1);
    Index cell_bytes = spec.to_spectral() ? complex_bytes(spec) : physical_bytes;
    const Indices output_shape = passes.back().target.block(rank).shape;
    const Index output_bytes = product(output_shape) * cell_bytes;
    blocks_.back() = {{View::row_major(kOutput, 0, output_shape, cell_bytes)}};

    for (std::size_t index = passes.size(); index-- > 0;) {
      const PassSpec& pass = passes[index];
      const Block& target = blocks_[index + 1];
      const Indices shape = pass.source.block(rank).shape;
      const Index target_cell_bytes = cell_bytes;
      for (const PassSpec::Step& step : pass.steps) {
        if (step.type.kind == Kind::kRealForward) cell_bytes = physical_bytes;
        if (step.type.kind == Kind::kRealBackward) cell_bytes = complex_bytes(spec);
      }
      const auto in = [&](Memory memory, Index offset) {
        return Block{{View::row_major(memory, offset, shape, cell_bytes)}};
      };
      const Index bytes = product(shape) * cell_bytes;
      if (index == 0) {
        blocks_[index] = in(kInput, 0);
      } else if (pass.peers == 0 && cell_bytes == target_cell_bytes) {
        blocks_[index] = target;
      } else if (pass.peers == 0 && cell_bytes > target_cell_bytes &&
                 pass.steps.back().axis + 1 == static_cast<int>(shape.size())) {
        blocks_[index] = in_real_rows(target[0].view, shape);
      } else if (target[0].view.memory != kOutput && bytes <= output_bytes) {
        blocks_[index] = in(kOutput, 0);
      } else {
        blocks_[index] = in(kWorkspace, reserve(bytes, target[0].view));
      }
    }
  }

  const Block& block(std::size_t index) const { return blocks_[index]; }
  Index workspace_bytes() const { return end_; }

 private:
  // Modes fit in the real rows that they will become, but for the last of each row.
  Block in_real_rows(View rows, Indices shape) {
    const Index fitting = std::exchange(shape.back(), 1) - 1;
    rows.strides.back() = rows.cell_bytes *= 2;
    const View rest =
        View::row_major(kWorkspace, -fitting * rows.cell_bytes, shape, rows.cell_bytes);
    start_ = end_ = round_up(product(shape) * rows.cell_bytes, kCacheLine);
    return {{rows, {0, fitting}}, {rest, {fitting, fitting + 1}}};
  }

  // Room that `next` does not use.
  Index reserve(Index bytes, const View& next) {
    const bool fits_first = next.memory != kWorkspace || start_ + bytes <= next.offset;
    const Index offset = fits_first ? start_ : end_;
    end_ = std::max<Index>(end_, offset + round_up(bytes, kCacheLine));
    return offset;
  }

  std::vector<Block> blocks_;
  Index start_ = 0;
  Index end_ = 0;
};

}  // namespace

Transform::Transform(const TransformSpec& spec, int rank) {
  const std::vector<PassSpec> passes = passes_of(spec);
  const Placement placement(spec, passes, rank);
  input_bytes_ = passes[0].source.block(rank).volume() * placement.block(0)[0].view.cell_bytes;
  output_bytes_ =
      passes.back().target.block(rank).volume() * placement.block(passes.size())[0].view.cell_bytes;
  block_bytes_ = placement.workspace_bytes();

  std::size_t scratch_bytes = 0;
  for (std::size_t index = 0; index < passes.size(); ++index) {
    const Pass& pass = passes_.emplace_back(passes[index], placement.block(index),
                                            placement.block(index + 1), rank, spec.engine);
    tile_bytes_ = std::max(tile_bytes_, pass.tile_bytes());
    scratch_bytes = std::max(scratch_bytes, pass.engine_scratch_bytes());
  }
  thread_bytes_ = tile_bytes_ + round_up(scratch_bytes, kCacheLine);
  const std::size_t useful = output_bytes_ / std::max(kBytesPerThread, 2 * thread_bytes_);
  threads_ = std::clamp<std::size_t>(useful, 1, spec.threads);
}

std::size_t Transform::workspace_bytes() const {
  return kCacheLine + block_bytes_ + threads_ * thread_bytes_;
}

Traffic Transform::traffic() const {
  Traffic traffic;
  for (const Pass& pass : passes_) pass.add_traffic(traffic);
  return traffic;
}

void Transform::run(Turn* turn, const std::byte* input, std::byte* output,
                    std::byte* workspace) const {
  workspace += -reinterpret_cast<std::uintptr_t>(workspace) % kCacheLine;
  const auto memories = [&](int thread) {
    std::byte* own = workspace + block_bytes_ + thread * thread_bytes_;
    return Memories{const_cast<std::byte*>(input), output, workspace, own, own + tile_bytes_};
  };
  for (const Pass& pass : passes_) {
    run_pipeline(
        pass.tile_count(), threads_,
        [&](std::size_t tile, int thread) {
          pass.compute(tile, tile + threads_, memories(thread));
        },
        [&](std::size_t tile, int thread) {
          if (turn != nullptr) pass.deliver(tile, memories(thread), *turn);
        });
  }
}

}  // namespace jaxmpi::fft
