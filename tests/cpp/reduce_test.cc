// Every kernel, against arithmetic that shares no code with it.
#include "kernels/reduce.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstring>
#include <limits>
#include <random>
#include <vector>

namespace jaxmpi {
namespace {

using enum Reduction;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

template <class T>
struct Native {
  using Stored = T;
  T load(T stored) const { return stored; }
  T store(T value) const { return value; }
};

// A narrow float, as the table of its finite magnitudes.
template <class Bits>
class Narrow {
 public:
  using Stored = Bits;
  enum Top : std::uint8_t { kIeee, kOneNan, kNanForNegativeZero };

  Narrow(int mantissa, int bias, Top top) : top_(top) {
    const int end = kSign - (top == kIeee ? 1 << mantissa : top == kOneNan ? 1 : 0);
    for (int bits = 0; bits <= end; ++bits) {  // the last stands for overflow
      const int exponent = bits >> mantissa;
      const int digits = bits % (1 << mantissa) + (exponent > 0 ? 1 << mantissa : 0);
      values_.push_back(std::ldexp(digits, std::max(exponent, 1) - bias - mantissa));
    }
  }

  float load(Bits bits) const {
    const std::size_t magnitude = bits % kSign;
    if (top_ == kNanForNegativeZero && bits == kSign) return kNan;
    float value = top_ == kIeee && magnitude + 1 == values_.size() ? kInfinity : kNan;
    if (magnitude + 1 < values_.size()) value = static_cast<float>(values_[magnitude]);
    return bits >= kSign ? -value : value;
  }

  // To the nearest, and ties to even.
  Bits store(float value) const {
    if (std::isnan(value)) return top_ == kNanForNegativeZero ? kSign : kSign - 1;
    const double size = std::abs(value);
    auto index = std::lower_bound(values_.begin(), values_.end() - 1, size) - values_.begin();
    if (index > 0) {
      const double middle = (values_[index - 1] + values_[index]) / 2;
      if (size < middle || (size == middle && index % 2 == 1)) --index;
    }
    const bool has_sign = std::signbit(value) && (top_ != kNanForNegativeZero || index != 0);
    return static_cast<Bits>(index | (has_sign ? kSign : 0));
  }

 private:
  static constexpr int kSign = 1 << (8 * sizeof(Bits) - 1);
  Top top_;
  std::vector<double> values_;
};

template <class T>
T combine(Reduction reduction, T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    const auto x = static_cast<std::uint64_t>(+a);
    const auto y = static_cast<std::uint64_t>(+b);
    if (reduction == kMax || reduction == kMin) return (a < b) == (reduction == kMax) ? b : a;
    return static_cast<T>(
        std::array{x + y, x * y, x, x, x & y, x | y, x ^ y}[static_cast<int>(reduction)]);
  } else if constexpr (std::is_floating_point_v<T>) {
    if (reduction == kSum || reduction == kProd) return reduction == kSum ? a + b : a * b;
    if (std::isnan(a) || std::isnan(b)) return a + b;
    const bool less = a < b || (a == b && std::signbit(a));
    return less == (reduction == kMax) ? b : a;
  } else {
    return reduction == kSum ? a + b : a * b;
  }
}

template <class T>
bool same(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
  }
  return a == b;
}

// Any bits at all, so NaNs and subnormals too, or else values whose sums have to be rounded.
template <class Format>
auto random_element(const Format& format, std::mt19937_64& random) {
  using Stored = Format::Stored;
  using Value = decltype(format.load({}));
  const auto moderate = [&] { return std::normal_distribution<double>()(random); };
  if constexpr (!std::is_arithmetic_v<Value>) {
    using Part = Value::value_type;
    return Value(static_cast<Part>(moderate()), static_cast<Part>(moderate()));
  } else {
    const std::uint64_t bits = random() >> (std::is_same_v<Value, bool> ? 63 : 0);
    Stored stored;
    std::memcpy(&stored, &bits, sizeof stored);
    if constexpr (std::is_floating_point_v<Value>) {
      const std::array specials{0.0F, -0.0F, kInfinity, -kInfinity, kNan};
      if (random() % 4 != 0) stored = format.store(static_cast<Value>(moderate()));
      if (random() % 8 == 0) stored = format.store(specials[random() % specials.size()]);
    }
    return stored;
  }
}

template <class Format>
void check_kernel(const Format& format, Reduction reduction, ReduceKernel kernel) {
  using Stored = Format::Stored;
  using Value = decltype(format.load({}));
  constexpr std::size_t kCount = 2100;  // more than a tile, and no multiple of a vector
  using Array = std::array<Stored, kCount>;
  const auto bytes = [](Array& array) { return reinterpret_cast<std::byte*>(array.data()); };
  std::mt19937_64 random(5);
  std::vector<Array> inputs(4);
  std::vector<const std::byte*> pointers;
  for (Array& input : inputs) {
    for (Stored& element : input) element = random_element(format, random);
    pointers.push_back(bytes(input));
  }

  Array output;
  kernel({}, bytes(output), kCount, 1);
  for (std::size_t i = 0; i < kCount; ++i) {
    const Value value = format.load(inputs[0][i]);
    ASSERT_TRUE(value != value || combine(reduction, format.load(output[i]), value) == value);
  }

  for (const int ranks : {1, 2, 3, 4}) {
    const int divisor = ranks > 1 && ranks != 3 && reduction == kSum ? ranks + 1 : 1;
    output = inputs[ranks / 2];  // in place
    std::vector used(pointers.begin(), pointers.begin() + ranks);
    used[ranks / 2] = bytes(output);
    kernel(used, bytes(output), kCount, divisor);
    for (std::size_t i = 0; i < kCount; ++i) {
      Value value = format.load(inputs[0][i]);
      for (int k = 1; k < ranks; ++k) value = combine(reduction, value, format.load(inputs[k][i]));
      if constexpr (!std::is_integral_v<Value>) {
        if (divisor != 1) value /= static_cast<decltype(std::abs(value))>(divisor);
      }
      ASSERT_TRUE(same(format.load(output[i]), format.load(format.store(value))))
          << "element " << i << " of " << ranks << " inputs";
    }
  }
}

template <class Format>
void check_refill(Dtype dtype, const Format& format, InstructionSet set) {
  using Array = std::array<typename Format::Stored, 3 * kCacheLine>;
  const auto bytes = [](Array& array) { return reinterpret_cast<std::byte*>(array.data()); };
  std::mt19937_64 random(6);
  for (const int divisor : {1, 3}) {
    std::array<Array, 3> arrays;
    for (Array& array : arrays) {
      for (auto& element : array) element = random_element(format, random);
    }
    auto& [own, chunk, next] = arrays;
    Array expected;
    const std::array<const std::byte*, 2> terms{bytes(own), bytes(chunk)};
    reduce_kernel(dtype, kSum, set)(terms, bytes(expected), expected.size(), divisor);
    sum_and_refill(dtype, terms[0], terms[1], bytes(own), divisor,
                   {bytes(chunk), bytes(next), sizeof chunk}, set);
    ASSERT_EQ(std::memcmp(bytes(chunk), bytes(next), sizeof chunk), 0);
    for (std::size_t i = 0; i < own.size(); ++i) {
      ASSERT_TRUE(same(format.load(own[i]), format.load(expected[i]))) << "element " << i;
    }
  }
}

template <class Format>
void check(Dtype dtype, const Format& format) {
  using Value = decltype(format.load({}));
  for (int set = 0; set <= static_cast<int>(best_instruction_set()); ++set) {
    for (std::size_t index = 0; index < kReductionCount; ++index) {
      SCOPED_TRACE(testing::Message() << name_of(dtype) << " " << kReductions[index] << " " << set);
      const auto reduction = static_cast<Reduction>(index);
      const ReduceKernel kernel = reduce_kernel(dtype, reduction, static_cast<InstructionSet>(set));
      const bool is_defined = reduction <= kProd  ? dtype != Dtype::kBool
                              : reduction <= kMin ? std::is_arithmetic_v<Value>
                                                  : std::is_integral_v<Value>;
      ASSERT_EQ(kernel != nullptr, is_defined);
      if (is_defined) check_kernel(format, reduction, kernel);
      if (is_defined && reduction == kSum) {
        check_refill(dtype, format, static_cast<InstructionSet>(set));
      }
    }
  }
}

TEST(Reduce, NativeDtypes) {
  using enum Dtype;
  check(kBool, Native<bool>());
  check(kInt8, Native<std::int8_t>());
  check(kInt16, Native<std::int16_t>());
  check(kInt32, Native<std::int32_t>());
  check(kInt64, Native<std::int64_t>());
  check(kUint8, Native<std::uint8_t>());
  check(kUint16, Native<std::uint16_t>());
  check(kUint32, Native<std::uint32_t>());
  check(kUint64, Native<std::uint64_t>());
  check(kFloat32, Native<float>());
  check(kFloat64, Native<double>());
  check(kComplex64, Native<std::complex<float>>());
  check(kComplex128, Native<std::complex<double>>());
}

TEST(Reduce, NarrowFloats) {
  using enum Dtype;
  using Half = Narrow<std::uint16_t>;
  using Quarter = Narrow<std::uint8_t>;
  check(kFloat16, Half(10, 15, Half::kIeee));
  check(kBfloat16, Half(7, 127, Half::kIeee));
  check(kFloat8E3M4, Quarter(4, 3, Quarter::kIeee));
  check(kFloat8E4M3, Quarter(3, 7, Quarter::kIeee));
  check(kFloat8E4M3Fn, Quarter(3, 7, Quarter::kOneNan));
  check(kFloat8E4M3Fnuz, Quarter(3, 8, Quarter::kNanForNegativeZero));
  check(kFloat8E4M3B11Fnuz, Quarter(3, 11, Quarter::kNanForNegativeZero));
  check(kFloat8E5M2, Quarter(2, 15, Quarter::kIeee));
  check(kFloat8E5M2Fnuz, Quarter(2, 16, Quarter::kNanForNegativeZero));
}

}  // namespace
}  // namespace jaxmpi
