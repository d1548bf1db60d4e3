#include "bindings/layout_module.h"

#include <nanobind/operators.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "base/hash.h"
#include "layout/decomposition.h"
#include "layout/process_grid.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace jaxmpi::bindings {
namespace {

template <class Values>
nb::tuple tuple_of(const Values& values) {
  return nb::tuple(nb::cast(values));
}

void construct(Decomposition* layout, const Indices& shape, const std::vector<int>& grid,
               const std::vector<std::optional<Indices>>& splits) {
  std::vector<Axis> axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::optional<Indices>& lengths = splits.at(axis);
    axes.push_back(lengths ? Axis::split(*lengths) : Axis::even(shape[axis], grid.at(axis)));
  }
  new (layout) Decomposition(std::move(axes));
}

nb::tuple block_lengths(const Decomposition& layout, std::size_t axis) {
  const Axis& cut = layout.axes().at(axis);
  Indices lengths(cut.blocks());
  for (int index = 0; index < cut.blocks(); ++index) lengths[index] = cut.block(index).length();
  return tuple_of(lengths);
}

std::int64_t hash_of(const Decomposition& layout) {
  std::uint64_t hash = 0;
  for (const std::int64_t word : layout.encode()) hash = mix(hash, word);
  return static_cast<std::int64_t>(hash >> 1U);
}

}  // namespace

void define_layouts(nb::module_& module) {
  using Layout = Decomposition;
  nb::class_<Layout>(module, "Layout")
      .def("__init__", &construct, "shape"_a, "grid"_a, "splits"_a)
      .def(nb::self == nb::self)  // NOLINT(misc-redundant-expression)
      .def("__hash__", &hash_of)
      .def_prop_ro("shape", [](const Layout& layout) { return tuple_of(layout.shape()); })
      .def_prop_ro("words", [](const Layout& layout) { return tuple_of(layout.encode()); })
      .def("gathered", &Layout::gathered, "root"_a)
      .def("replicated", &Layout::replicated)
      .def("block_lengths", &block_lengths, "axis"_a)
      .def("coordinates",
           [](const Layout& layout, int rank) { return tuple_of(layout.coordinates(rank)); })
      .def("block_start",
           [](const Layout& layout, int rank) { return tuple_of(layout.block(rank).start); })
      .def("block_shape",
           [](const Layout& layout, int rank) { return tuple_of(layout.block(rank).shape); });
  module.def(
      "candidate_grids",
      [](const Indices& shape, int ranks, const std::vector<int>& wanted) {
        return candidate_grids(shape, ranks, wanted);
      },
      "shape"_a, "ranks"_a, "wanted"_a);
}

}  // namespace jaxmpi::bindings
