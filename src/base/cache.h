// Hints to the processor's caches. None changes a result.
#pragma once

#include <cstddef>

#include "base/bytes.h"

namespace jaxmpi::cache {

inline void fetch_for_reading(const std::byte* data, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(data + at);
}

inline void fetch_for_writing(const std::byte* data, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += kCacheLine) {
#if defined(__x86_64__)
    asm volatile("prefetchw %0" : : "m"(data[at]));  // the builtin needs a compiler option for this
#else
    __builtin_prefetch(data + at, 1);
#endif
  }
}

// Later loads do not start, even speculatively, before earlier stores have left the core.
inline void finish_stores() {
#if defined(__x86_64__)
  asm volatile("lock orq $0, (%%rsp); lfence" ::: "memory", "cc");
#elif defined(__aarch64__)
  asm volatile("dsb ishst; isb" ::: "memory");
#endif
}

inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace jaxmpi::cache
