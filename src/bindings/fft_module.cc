#include "bindings/fft_module.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "base/error.h"
#include "bindings/handler.h"
#include "bindings/plan_cache.h"
#include "fft/library_engine.h"
#include "fft/route.h"
#include "fft/transform.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace jaxmpi::bindings {
namespace {

// Attributes: the fields of the spec from `real` on, whether shared memory may be used, the axes
// and the spectral grid, each after its length, and the layout.
constexpr std::size_t kNodeLocal = 8;

fft::TransformSpec spec_of(std::span<const std::int64_t> words) {
  const auto axes = words.subspan(10, words[9]);
  const auto grid = words.subspan(11 + axes.size(), words[10 + axes.size()]);
  return {.physical = Decomposition::decode(words.subspan(11 + axes.size() + grid.size())),
          .axes = {axes.begin(), axes.end()},
          .spectral_grid = {grid.begin(), grid.end()},
          .real = words[0] != 0,
          .is_double = words[1] != 0,
          .inverse = words[2] != 0,
          .transposed = words[3] != 0,
          .scale = std::bit_cast<double>(words[4]),
          .batch = words[5],
          .engine = static_cast<fft::Engine>(words[6]),
          .threads = static_cast<int>(words[7])};
}

fft::Transform plan_transform(const Call& call) {
  const fft::TransformSpec spec = spec_of(call.attributes);
  if (spec.physical.ranks() != call.communicator.size()) {
    fail("this program was compiled for ", spec.physical.ranks(), " ranks, not ",
         call.communicator.size());
  }
  return {spec, call.communicator.rank()};
}

// Operand: the block. Results: the transformed block and the workspace.
void transform_block(const Call& call, Turn* turn) {
  const auto& transform = cached_plan<fft::Transform>(call, plan_transform);
  const Array input = call.operand(0), output = call.result(0), workspace = call.result(1);
  if (input.bytes != transform.input_bytes() || output.bytes != transform.output_bytes() ||
      workspace.bytes < transform.workspace_bytes()) {
    fail("this program was compiled for another rank's block, or with other FFT libraries");
  }
  prepare_for_writing(output);
  prepare_for_writing(workspace);
  transform.run(turn, input.data, output.data, workspace.data);
}

void run_fft(const Call& call) {
  Turn turn(call.communicator, call.caller);
  if (call.attributes[kNodeLocal] == 0) turn.use_mpi_only();
  transform_block(call, &turn);
}

// It takes no turn, so all devices of a process can be in it at once.
void run_local_fft(const Call& call) { transform_block(call, nullptr); }

const Handler<run_fft> kFft("jaxmpi_fft");
const Handler<run_local_fft> kLocalHandler("jaxmpi_local_fft");

auto route_of(const Decomposition& layout, const std::vector<int>& axes, bool real,
              const std::vector<int>& spectral_grid) {
  std::vector<std::tuple<Decomposition, std::vector<int>, Decomposition>> stages;
  for (const fft::Stage& stage : fft::plan_route(layout, axes, real, spectral_grid)) {
    stages.emplace_back(stage.before, stage.axes, stage.after);
  }
  return stages;
}

}  // namespace

void define_fft(nb::module_& module) {
  nb::enum_<fft::Engine>(module, "FftEngine")
      .value("auto", fft::Engine::kAuto)
      .value("builtin", fft::Engine::kBuiltin)
      .value("mkl", fft::Engine::kMkl)
      .value("fftw", fft::Engine::kFftw);
  module.def("set_mkl_path", &fft::set_mkl_path, "path"_a);
  module.def("fft_engine_takes", &fft::engine_takes, "engine"_a, "length"_a);
  module.def("fft_route", &route_of, "layout"_a, "axes"_a, "real"_a, "spectral_grid"_a);
  module.def(
      "fft_workspace_bytes",
      [](const std::vector<std::int64_t>& attributes, int rank) {
        return fft::Transform(spec_of(attributes), rank).workspace_bytes();
      },
      "attributes"_a, "rank"_a);
}

}  // namespace jaxmpi::bindings
