#pragma once

#include <cstdint>
#include <random>

namespace jaxmpi {

// No other process draws the same.
inline std::uint64_t random_number() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

}  // namespace jaxmpi
