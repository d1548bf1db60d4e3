// How each dtype is stored, and the value that arithmetic sees. Branch-free, so that loops over
// these functions vectorise.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "base/dtype.h"

namespace jaxmpi::elements {

template <class T>
struct Whole {
  using Stored = T;
  using Value = T;

  static Value load(Stored stored) { return stored; }
  static Stored store(Value value) { return value; }
};

template <class T>
struct Plain : Whole<T> {
  using Limits = std::numeric_limits<T>;
  static constexpr T kHighest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  static constexpr T kLowest = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
};

struct Bool : Plain<std::uint8_t> {
  static constexpr std::uint8_t kHighest = 1;
};

template <class T>
struct Complex {
  T real;
  T imag = 0;

  friend Complex operator*(Complex a, Complex b) {
    return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
  }
};

struct Bfloat16 : Plain<float> {
  using Stored = std::uint16_t;

  static float load(Stored stored) { return std::bit_cast<float>(std::uint32_t{stored} << 16U); }
  static Stored store(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t rounded = bits + 0x7fffU + ((bits >> 16U) & 1U);
    return (value != value ? 0x7fc00000U : rounded) >> 16U;
  }
};

enum class Specials : std::uint8_t {
  kIeee,          // infinities and NaNs have the top exponent
  kFinite,        // no infinity; NaN is all ones
  kUnsignedZero,  // no infinity; NaN takes the place of negative zero
};

// Never passes through a subnormal float32, since XLA's threads flush those to zero.
template <class Bits, int kMantissa, int kBias, Specials kSpecials>
struct Minifloat {
  using Stored = Bits;
  using Value = float;

  static constexpr float power_of_two(int exponent) {
    return std::bit_cast<float>((127 + exponent) << 23);
  }

  static constexpr int kWidth = 8 * sizeof(Bits);
  static constexpr int kSign = 1 << (kWidth - 1);
  static constexpr int kShift = 23 - kMantissa;
  static constexpr int kRebias = (127 - kBias) << 23;
  static constexpr int kFloatInfinity = 0x7f800000;
  static constexpr int kFloatNan = 0x7fc00000;
  // The first magnitude past the finite ones.
  static constexpr int kOverflow = kSpecials == Specials::kIeee     ? kSign - (1 << kMantissa)
                                   : kSpecials == Specials::kFinite ? kSign - 1
                                                                    : kSign;
  static constexpr float kHighest = std::bit_cast<float>(
      kSpecials == Specials::kIeee ? kFloatInfinity : ((kOverflow - 1) << kShift) + kRebias);
  static constexpr float kLowest = -kHighest;

  static float load(Stored stored) {
    const int magnitude = stored & (kSign - 1);
    const float subnormal = static_cast<float>(magnitude) * power_of_two(1 - kBias - kMantissa);
    int bits = magnitude < (1 << kMantissa) ? std::bit_cast<int>(subnormal)
                                            : (magnitude << kShift) + kRebias;
    if constexpr (kSpecials == Specials::kIeee) {
      bits |= magnitude >= kOverflow ? kFloatInfinity : 0;
    } else {
      bits = (kSpecials == Specials::kFinite ? magnitude : stored) == kOverflow ? kFloatNan : bits;
    }
    return std::bit_cast<float>(bits | ((stored & kSign) << (32 - kWidth)));
  }

  static Stored store(float value) {
    const int bits = std::bit_cast<int>(value);
    const int magnitude = bits & 0x7fffffff;
    // Adding a number whose last bit is worth one subnormal step makes the adder do the rounding.
    constexpr float kAnchor = power_of_two(24 - kBias - kMantissa);
    const int subnormal =
        std::bit_cast<int>(std::bit_cast<float>(magnitude) + kAnchor) - std::bit_cast<int>(kAnchor);
    const int rebiased = magnitude - kRebias;
    const int normal = (rebiased + (1 << (kShift - 1)) - 1 + ((rebiased >> kShift) & 1)) >> kShift;
    int rounded = rebiased < (1 << 23) ? subnormal : normal;
    rounded = rounded < kOverflow ? rounded : kOverflow;
    if constexpr (kSpecials == Specials::kIeee) {
      rounded |= magnitude > kFloatInfinity ? 1 << (kMantissa - 1) : 0;
    }
    const int sign = (bits >> (32 - kWidth)) & kSign;
    return kSpecials == Specials::kUnsignedZero && rounded == 0 ? 0 : rounded | sign;
  }
};

template <int kMantissa, int kBias, Specials kSpecials>
using Float8 = Minifloat<std::uint8_t, kMantissa, kBias, kSpecials>;

// Calls `function` with the element type of a real dtype, or of a complex one's parts.
template <class Function>
auto visit(Dtype dtype, Function function) {
  // clang-format off
  switch (dtype) {
    case Dtype::kBool: return function(Bool{});
    case Dtype::kInt8: return function(Plain<std::int8_t>{});
    case Dtype::kInt16: return function(Plain<std::int16_t>{});
    case Dtype::kInt32: return function(Plain<std::int32_t>{});
    case Dtype::kInt64: return function(Plain<std::int64_t>{});
    case Dtype::kUint8: return function(Plain<std::uint8_t>{});
    case Dtype::kUint16: return function(Plain<std::uint16_t>{});
    case Dtype::kUint32: return function(Plain<std::uint32_t>{});
    case Dtype::kUint64: return function(Plain<std::uint64_t>{});
    case Dtype::kFloat32:
    case Dtype::kComplex64: return function(Plain<float>{});
    case Dtype::kFloat64:
    case Dtype::kComplex128: return function(Plain<double>{});
    case Dtype::kFloat16: return function(Minifloat<std::uint16_t, 10, 15, Specials::kIeee>{});
    case Dtype::kBfloat16: return function(Bfloat16{});
    case Dtype::kFloat8E3M4: return function(Float8<4, 3, Specials::kIeee>{});
    case Dtype::kFloat8E4M3: return function(Float8<3, 7, Specials::kIeee>{});
    case Dtype::kFloat8E4M3Fn: return function(Float8<3, 7, Specials::kFinite>{});
    case Dtype::kFloat8E4M3Fnuz: return function(Float8<3, 8, Specials::kUnsignedZero>{});
    case Dtype::kFloat8E4M3B11Fnuz: return function(Float8<3, 11, Specials::kUnsignedZero>{});
    case Dtype::kFloat8E5M2: return function(Float8<2, 15, Specials::kIeee>{});
    case Dtype::kFloat8E5M2Fnuz: return function(Float8<2, 16, Specials::kUnsignedZero>{});
  }
  // clang-format on
  __builtin_unreachable();
}

}  // namespace jaxmpi::elements
