// A large block is often fresh memory, whose page faults would cost more than filling it.
#pragma once

#include <cstddef>

namespace jaxmpi {

inline constexpr std::size_t kHugePage = 2UZ << 20U;

// Only a hint to the kernel: the contents stay as they are.
void bring_in_pages(std::byte* data, std::size_t bytes);

// Call this before writing a block whose contents do not matter.
inline void prepare_for_writing(std::byte* data, std::size_t bytes) {
  constexpr std::size_t kWorthASystemCall = 512UZ << 10U;
  if (bytes >= kWorthASystemCall) bring_in_pages(data, bytes);
}

}  // namespace jaxmpi
