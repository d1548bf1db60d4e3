// Sums of 16-bit floats in AVX2. The general loop takes 3 to 5 times as long.
#pragma once

#ifdef __x86_64__
#include <immintrin.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "base/bytes.h"
#include "base/dtype.h"

namespace jaxmpi {

template <Dtype kDtype>
class HalfSums {
 public:
  // A `ReduceKernel` for two inputs or more.
  [[gnu::target("avx2,f16c")]] static void run(std::span<const std::byte* const> inputs,
                                               std::byte* output, std::size_t count, int divisor) {
    const std::size_t whole = round_down(2 * count, kBytes);
    for (std::size_t at = 0; at < whole; at += kBytes) step(inputs, output, at, kBytes, divisor);
    if (whole < 2 * count) step(inputs, output, whole, 2 * count - whole, divisor);
  }

 private:
  static constexpr std::size_t kBytes = 32;
  using Words [[gnu::vector_size(kBytes)]] = std::uint32_t;

  // For bfloat16 these are the even and the odd elements, which takes no shuffles.
  struct Floats {
    __m256 first;
    __m256 second;
  };

  [[gnu::target("avx2,f16c")]] static void step(std::span<const std::byte* const> inputs,
                                                std::byte* output, std::size_t at,
                                                std::size_t bytes, int divisor) {
    Floats sum = load(inputs[0] + at, bytes);
    for (const std::byte* input : inputs.subspan(1)) {
      const Floats term = load(input + at, bytes);
      sum = {sum.first + term.first, sum.second + term.second};
    }
    const auto by = static_cast<float>(divisor);
    if (divisor != 1) sum = {sum.first / by, sum.second / by};
    const __m256i result = narrowed(sum);
    std::memcpy(output + at, &result, bytes);
  }

  [[gnu::target("avx2,f16c")]] static Floats load(const std::byte* from, std::size_t bytes) {
    __m256i halves{};
    std::memcpy(&halves, from, bytes);
    if constexpr (kDtype == Dtype::kFloat16) {
      return {_mm256_cvtph_ps(_mm256_castsi256_si128(halves)),
              _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1))};
    } else {
      const auto pairs = reinterpret_cast<Words>(halves);
      return {reinterpret_cast<__m256>(pairs << 16U), reinterpret_cast<__m256>(pairs & ~0xffffU)};
    }
  }

  [[gnu::target("avx2,f16c")]] static __m256i narrowed(Floats floats) {
    if constexpr (kDtype == Dtype::kFloat16) {
      return _mm256_set_m128i(_mm256_cvtps_ph(floats.second, _MM_FROUND_TO_NEAREST_INT),
                              _mm256_cvtps_ph(floats.first, _MM_FROUND_TO_NEAREST_INT));
    } else {
      return reinterpret_cast<__m256i>(rounded(floats.first) >> 16U |
                                       (rounded(floats.second) & ~0xffffU));
    }
  }

  // To nearest, and then even. The low half of a NaN that these sums make is 0, so it stays one.
  [[gnu::target("avx2,f16c")]] static Words rounded(__m256 floats) {
    const auto bits = reinterpret_cast<Words>(floats);
    return bits + 0x7fffU + (bits >> 16U & 1U);
  }
};

}  // namespace jaxmpi
#endif
