// Copies that do a second job in the same loop.
#pragma once

#include <cstddef>

namespace jaxmpi {

// No two of the three overlap. `near` should be in cache, and `far` need not be.
void copy_to_both(std::byte* near, std::byte* far, const std::byte* from, std::size_t bytes);

// For an exchange in place. Sending waits for memory, while receiving overwrites what is still in
// cache. So this copy also fetches the start of what is sent next, `distance` past its target.
struct CopyAndLookAhead {
  static constexpr std::size_t kSmallestArray = 8UZ << 20U;  // a shorter one stays in the caches

  std::size_t distance;

  void operator()(std::byte* to, const std::byte* from, std::size_t bytes) const;
};

}  // namespace jaxmpi
