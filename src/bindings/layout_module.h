// Decompositions and process grids, for the Python front.
#pragma once

#include <nanobind/nanobind.h>

namespace jaxmpi::bindings {

void define_layouts(nanobind::module_& module);

}  // namespace jaxmpi::bindings
