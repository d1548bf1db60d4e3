// What the Python front needs to set accelerators up, and to say how they are used.
#pragma once

#include <nanobind/nanobind.h>

namespace jaxmpi::bindings {

void define_devices(nanobind::module_& module);

}  // namespace jaxmpi::bindings
