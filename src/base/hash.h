// A quick 64-bit hash that is the same in every process.
#pragma once

#include <cstdint>

namespace jaxmpi {

constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15U;
  return hash ^ (hash >> 29U);
}

}  // namespace jaxmpi
