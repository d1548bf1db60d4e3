// Calls a function from `jm.jit`. A Python frame would add a twentieth to a small call.
#pragma once

#include <nanobind/nanobind.h>

namespace jaxmpi::bindings {

void define_jit(nanobind::module_& module);

}  // namespace jaxmpi::bindings
