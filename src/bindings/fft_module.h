// Distributed FFTs: their XLA handler, and what the Python front asks while it traces.
#pragma once

#include <nanobind/nanobind.h>

namespace jaxmpi::bindings {

void define_fft(nanobind::module_& module);

}  // namespace jaxmpi::bindings
