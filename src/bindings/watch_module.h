// The Python front's side of the watch and the ledger.
#pragma once

#include <nanobind/nanobind.h>

namespace jaxmpi::bindings {

void define_watch(nanobind::module_& module);

}  // namespace jaxmpi::bindings
