// What each reduction makes of two values, on the host and on devices.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "base/reduction.h"
#include "kernels/elements.h"

namespace jaxmpi::elements {

// Commutative to the last bit, zeros and NaNs included, whichever order MPI applies it in.
template <bool kMax, class Float>
Float extreme(Float a, Float b) {
  using Bits = std::conditional_t<sizeof(Float) == 4, std::uint32_t, std::uint64_t>;
  const auto one = std::bit_cast<Bits>((kMax ? a > b : a < b) ? a : b);
  const auto other = std::bit_cast<Bits>((kMax ? b > a : b < a) ? b : a);
  return __builtin_isunordered(a, b) ? std::numeric_limits<Float>::quiet_NaN()
                                     : std::bit_cast<Float>(kMax ? one & other : one | other);
}

template <Reduction kReduction, class Value>
Value combine(Value a, Value b) {
  if constexpr (kReduction == Reduction::kSum) {
    return a + b;
  } else if constexpr (kReduction == Reduction::kProd && std::is_integral_v<Value>) {
    return 1U * a * b;  // two uint16 would multiply as int, and overflow
  } else if constexpr (kReduction == Reduction::kProd) {
    return a * b;
  } else if constexpr (std::is_floating_point_v<Value>) {
    return extreme<kReduction == Reduction::kMax>(a, b);
  } else if constexpr (kReduction == Reduction::kMax) {
    return a > b ? a : b;
  } else if constexpr (kReduction == Reduction::kMin) {
    return a < b ? a : b;
  } else if constexpr (kReduction == Reduction::kAnd) {
    return a & b;
  } else if constexpr (kReduction == Reduction::kOr) {
    return a | b;
  } else {
    return a ^ b;
  }
}

// Signed integers wrap and combine bits exactly as unsigned ones do, and without undefined cases.
template <class Element>
struct Wrapping {
  using Type = Element;
};
template <std::signed_integral T>
struct Wrapping<Plain<T>> {
  using Type = Plain<std::make_unsigned_t<T>>;
};

}  // namespace jaxmpi::elements
