// Compiles one loop for several instruction sets, so that one binary is fast on every processor.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/cache.h"

namespace jaxmpi {

enum class InstructionSet : std::uint8_t { kPortable, kAvx2, kAvx512 };

template <auto kLoop, class... Args>
[[gnu::flatten]] void run_portable(Args... args) {
  kLoop(args...);
}

#ifdef __x86_64__

inline InstructionSet best_instruction_set() {
  __builtin_cpu_init();  // static initialisers call this too
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    return InstructionSet::kAvx512;
  }
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("f16c");
  return avx2 ? InstructionSet::kAvx2 : InstructionSet::kPortable;
}

template <auto kLoop, class... Args>
[[gnu::flatten, gnu::target("avx2,fma,f16c")]] void run_avx2(Args... args) {
  kLoop(args...);
}

template <auto kLoop, class... Args>
[[gnu::flatten, gnu::target("avx512f,avx512bw,avx512dq,avx512vl,f16c")]] void run_avx512(
    Args... args) {
  kLoop(args...);
}

#else

inline InstructionSet best_instruction_set() { return InstructionSet::kPortable; }

#endif

// For loops that wait for memory. AVX-512 would gain nothing there on Skylake, and would lower the
// core's clock by an eighth for whatever follows.
inline InstructionSet streaming_instruction_set() {
  const InstructionSet best = best_instruction_set();
  return cache::kIsSkylake ? std::min(best, InstructionSet::kAvx2) : best;
}

// The function `kLoop`, with all that it calls inlined and compiled for `set`.
template <auto kLoop>
decltype(kLoop) compiled_for([[maybe_unused]] InstructionSet set) {
#ifdef __x86_64__
  if (set == InstructionSet::kAvx512) return &run_avx512<kLoop>;
  if (set == InstructionSet::kAvx2) return &run_avx2<kLoop>;
#endif
  return &run_portable<kLoop>;
}

}  // namespace jaxmpi
