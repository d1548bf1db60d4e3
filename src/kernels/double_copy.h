// One read for two copies, which is quicker than two calls of memcpy.
#pragma once

#include <cstddef>

namespace jaxmpi {

// No two of the three overlap. `near` should be in cache, and `far` need not be.
void copy_to_both(std::byte* near, std::byte* far, const std::byte* from, std::size_t bytes);

}  // namespace jaxmpi
