// A clock that is cheap enough to read in every call.
#pragma once

#include <chrono>
#include <cstdint>

namespace jaxmpi {

using Clock = std::chrono::steady_clock;

inline std::uint64_t ticks() {
#if defined(__x86_64__)
  return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
  std::uint64_t count = 0;
  asm volatile("mrs %0, cntvct_el0" : "=r"(count));
  return count;
#else
  return Clock::now().time_since_epoch().count();
#endif
}

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

inline const Clock::time_point kLoadTime = Clock::now();
inline const std::uint64_t kLoadTicks = ticks();

inline double seconds_per_tick() {
  return seconds_since(kLoadTime) / static_cast<double>(ticks() - kLoadTicks);
}

}  // namespace jaxmpi
