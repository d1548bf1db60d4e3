// Ways to steer the processor's caches, and copies that do. None changes a result.
#pragma once

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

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

// The same for earlier loads, and the branches that depend on them.
inline void finish_loads() {
#if defined(__x86_64__)
  asm volatile("lfence" ::: "memory");
#elif defined(__aarch64__)
  asm volatile("isb" ::: "memory");
#endif
}

// The targets need no alignment.
template <class... Targets>
void copy_line(const std::byte* from, Targets... targets) {
  using HalfLine [[gnu::vector_size(kCacheLine / 2), gnu::aligned(1), gnu::may_alias]] = char;
  const HalfLine low = reinterpret_cast<const HalfLine*>(from)[0];
  const HalfLine high = reinterpret_cast<const HalfLine*>(from)[1];
  for (std::byte* to : {targets...}) {
    reinterpret_cast<HalfLine*>(to)[0] = low;
    reinterpret_cast<HalfLine*>(to)[1] = high;
  }
}

// Intel's Xeons from Skylake to Cooper Lake. There, a loop that fetches ahead takes a quarter less
// time than memcpy's string instruction, and less than streaming too.
inline const bool kIsSkylake = [] {
#ifdef __x86_64__
  __builtin_cpu_init();
  const bool is_model = __builtin_cpu_is("skylake-avx512") || __builtin_cpu_is("cascadelake") ||
                        __builtin_cpu_is("cooperlake");
  return is_model && __builtin_cpu_supports("avx2");  // a virtual machine may hide it
#else
  return false;
#endif
}();
void copy_fetching_ahead(std::byte* to, const std::byte* from, std::size_t bytes);

// Past 2 KiB, memcpy uses a string instruction. On Zen 3, that is 15 times slower if the target
// lies 1 to 31 bytes further into its page than the source.
inline constexpr auto copy = [](std::byte* to, const std::byte* from, std::size_t bytes) {
  std::size_t step = 2048;
  if (bytes > step && kIsSkylake) return copy_fetching_ahead(to, from, bytes);
  const auto lead = reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
  if (bytes > step && (lead - 1) % 4096 < 31) [[unlikely]] {
    asm("" : "+r"(step));  // or the compiler would use that instruction itself
    for (; bytes > step; to += step, from += step, bytes -= step) std::memcpy(to, from, step);
  }
  std::memcpy(to, from, bytes);
};

inline const bool kIsIntel = [] {
#ifdef __x86_64__
  __builtin_cpu_init();
  return __builtin_cpu_is("intel") != 0;
#else
  return false;
#endif
}();

// For lines that another core has written, and that this one is going to write next. Fetched only
// for reading, they would cross twice on Intel's processors. `read(offset, bytes)` is called for
// each step, while the next is fetched. Fetching the first is up to the caller.
inline constexpr std::size_t kTakingStep = 1024;

template <class Read>
void take_in_steps(const std::byte* data, std::size_t bytes, Read read, bool fetches = kIsIntel) {
  std::size_t at = 0;
  std::size_t step = kTakingStep;
  asm("" : "+r"(step));  // or a copy would become a string instruction, which is slow to start
  for (; fetches && at + step < bytes; at += step) {
    fetch_for_writing(data + at + step, std::min(step, bytes - at - step));
    read(at, step);
  }
  read(at, bytes - at);
}

inline constexpr auto take = [](std::byte* to, const std::byte* from, std::size_t bytes) {
  take_in_steps(from, bytes,
                [&](std::size_t at, std::size_t count) { copy(to + at, from + at, count); });
};

// `stream` copies to memory, past the caches. Nothing but `finish_streams` orders its stores.
#if defined(__x86_64__)
inline constexpr bool kCanStream = true;

inline constexpr auto stream = [](std::byte* to, const std::byte* from, std::size_t bytes) {
  std::size_t at = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % kCacheLine);
  std::memcpy(to, from, at);
  for (; at + kCacheLine <= bytes; at += kCacheLine) {
    __builtin_prefetch(from + at + 1024);  // the processor's own prefetch stops at each page
    const auto* source = reinterpret_cast<const __m128i*>(from + at);
    auto* target = reinterpret_cast<__m128i*>(to + at);
    for (int part = 0; part < 4; ++part) {
      _mm_stream_si128(target + part, _mm_loadu_si128(source + part));
    }
  }
  std::memcpy(to + at, from + at, bytes - at);
};

inline void finish_streams() { _mm_sfence(); }
#else
inline constexpr bool kCanStream = false;
inline constexpr auto stream = copy;
inline void finish_streams() {}
#endif

// For so much output that it leaves the cache. An ordinary store would fetch each line from memory,
// only to overwrite it.
inline bool is_worth_streaming(std::size_t bytes_per_core) {
  constexpr std::size_t kShareOfCore = 4UZ << 20U;  // of a last-level cache
  return kCanStream && !kIsSkylake && bytes_per_core > kShareOfCore;
}

inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace jaxmpi::cache
