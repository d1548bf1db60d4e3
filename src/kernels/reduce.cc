#include "kernels/reduce.h"

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "base/error.h"
#include "kernels/combine.h"
#include "kernels/elements.h"
#include "kernels/half_sums.h"

namespace jaxmpi {
namespace {

using elements::combine;
using elements::Complex;
using elements::Plain;
using elements::Wrapping;
using Inputs = std::span<const std::byte* const>;

template <class Element, Reduction kReduction>
constexpr Element::Value identity() {
  using Value = Element::Value;
  if constexpr (kReduction == Reduction::kProd) {
    return Value{1};
  } else if constexpr (kReduction == Reduction::kMax) {
    return Element::kLowest;
  } else if constexpr (kReduction == Reduction::kMin || kReduction == Reduction::kAnd) {
    return Element::kHighest;
  } else {
    return Value{0};
  }
}

template <class Element, Reduction kReduction>
void reduce_at_most_one(Inputs inputs, std::byte* output, std::size_t count) {
  using Stored = Element::Stored;
  if (inputs.empty()) {
    std::fill_n(reinterpret_cast<Stored*>(output), count,
                Element::store(identity<Element, kReduction>()));
  } else if (inputs[0] != output) {
    std::copy_n(inputs[0], count * sizeof(Stored), output);
  }
}

template <class Element, Reduction kReduction>
void reduce(Inputs inputs, std::byte* output, std::size_t count, int divisor) {
  using Stored = Element::Stored;
  using Value = Element::Value;
  const auto input = [&](std::size_t k) { return reinterpret_cast<const Stored*>(inputs[k]); };
  auto* out = reinterpret_cast<Stored*>(output);

  // The last input is folded in on the way out, so that two inputs take a single pass.
  const auto finish = [&](std::size_t at, std::size_t length, auto so_far) {
    const Stored* last = input(inputs.size() - 1) + at;
    Stored* to = out + at;
    if constexpr (kReduction == Reduction::kSum && std::is_floating_point_v<Value>) {
      if (divisor != 1) {
        const auto by = static_cast<Value>(divisor);
#pragma omp simd
        for (std::size_t i = 0; i < length; ++i) {
          to[i] = Element::store((so_far(i) + Element::load(last[i])) / by);
        }
        return;
      }
    }
#pragma omp simd
    for (std::size_t i = 0; i < length; ++i) {
      to[i] = Element::store(combine<kReduction>(so_far(i), Element::load(last[i])));
    }
  };

  if (inputs.size() == 2) {
    finish(0, count, [first = input(0)](std::size_t i) { return Element::load(first[i]); });
  } else if (inputs.size() < 2) {
    reduce_at_most_one<Element, kReduction>(inputs, output, count);
  } else {
    std::array<Value, 2048 / sizeof(Value)> tile;
    for (std::size_t at = 0; at < count; at += tile.size()) {
      const std::size_t length = std::min(tile.size(), count - at);
      const Stored* first = input(0) + at;
#pragma omp simd
      for (std::size_t i = 0; i < length; ++i) tile[i] = Element::load(first[i]);
      for (std::size_t k = 1; k + 1 < inputs.size(); ++k) {
        const Stored* next = input(k) + at;
#pragma omp simd
        for (std::size_t i = 0; i < length; ++i) {
          tile[i] = combine<kReduction>(tile[i], Element::load(next[i]));
        }
      }
      finish(at, length, [&](std::size_t i) { return tile[i]; });
    }
  }
}

template <class From, class To>
void convert(const void* input, void* output, std::size_t count) {
  const auto* from = static_cast<const From::Stored*>(input);
  auto* to = static_cast<To::Stored*>(output);
#pragma omp simd
  for (std::size_t i = 0; i < count; ++i) to[i] = To::store(From::load(from[i]));
}

template <class Element>
constexpr bool kIsFloat8 =
    std::is_same_v<typename Element::Value, float> && sizeof(typename Element::Stored) == 1;

// Converting takes most of the time, so float8 borrows the loops of float32. Loops of its own would
// be most of this file's code.
template <class Element, Reduction kReduction, InstructionSet kSet>
void reduce_float8(Inputs inputs, std::byte* output, std::size_t count, int divisor) {
  if (inputs.size() < 2) return reduce_at_most_one<Element, kReduction>(inputs, output, count);
  const auto widen = compiled_for<&convert<Element, Plain<float>>>(kSet);
  const auto narrow = compiled_for<&convert<Plain<float>, Element>>(kSet);
  const auto fold = compiled_for<&reduce<Plain<float>, kReduction>>(kSet);
  constexpr std::size_t kTile = 1024;
  alignas(kCacheLine) std::array<std::byte, kTile * sizeof(float)> total;
  alignas(kCacheLine) std::array<std::byte, kTile * sizeof(float)> term;
  const std::array<const std::byte*, 2> both{total.data(), term.data()};
  for (std::size_t at = 0; at < count; at += kTile) {
    const std::size_t length = std::min(kTile, count - at);
    widen(inputs[0] + at, total.data(), length);
    for (std::size_t k = 1; k < inputs.size(); ++k) {
      widen(inputs[k] + at, term.data(), length);
      fold(both, total.data(), length, k + 1 == inputs.size() ? divisor : 1);
    }
    narrow(total.data(), output + at, length);
  }
}

template <class Element, Reduction kReduction>
ReduceKernel kernel_for(InstructionSet set) {
  using enum InstructionSet;
  if constexpr (kIsFloat8<Element>) {
    return set == kAvx512 ? &reduce_float8<Element, kReduction, kAvx512>
           : set == kAvx2 ? &reduce_float8<Element, kReduction, kAvx2>
                          : &reduce_float8<Element, kReduction, kPortable>;
  } else {
    return compiled_for<&reduce<Element, kReduction>>(set);
  }
}

#ifdef __x86_64__
template <class Element>
void sum_halves(Inputs inputs, std::byte* output, std::size_t count, int divisor) {
  if (inputs.size() < 2) return reduce<Element, Reduction::kSum>(inputs, output, count, divisor);
  constexpr bool kIsBfloat = std::is_same_v<Element, elements::Bfloat16>;
  HalfSums<kIsBfloat ? Dtype::kBfloat16 : Dtype::kFloat16>::run(inputs, output, count, divisor);
}
#endif

// Gives `use` the loop that is best for sums on `set`, as its template argument.
template <class Element, class Use>
auto with_sum_loop([[maybe_unused]] InstructionSet set, Use use) {
#ifdef __x86_64__
  if constexpr (std::is_same_v<typename Element::Value, float> &&
                sizeof(typename Element::Stored) == 2) {
    if (set != InstructionSet::kPortable) return use.template operator()<&sum_halves<Element>>();
  }
#endif
  return use.template operator()<&reduce<typename Wrapping<Element>::Type, Reduction::kSum>>();
}

template <ReduceKernel kSum, std::size_t kElementBytes>
void sum_refilling(const std::byte* first, const std::byte* second, std::byte* output, int divisor,
                   Refill refill) {
  refill.run([&](std::size_t at) {
    kSum(std::array{first + at, second + at}, output + at, kCacheLine / kElementBytes, divisor);
  });
}

template <class Part>
void sum_complex(Inputs inputs, std::byte* output, std::size_t count, int divisor) {
  reduce<Plain<Part>, Reduction::kSum>(inputs, output, 2 * count, divisor);
}

template <class Part>
ReduceKernel complex_kernel(Reduction reduction, InstructionSet set) {
  if (reduction == Reduction::kSum) return compiled_for<&sum_complex<Part>>(set);
  if (reduction != Reduction::kProd) return nullptr;
  // Where it can, GCC fuses a complex product's steps, whatever it is told. Ranks must round alike.
  return compiled_for<&reduce<elements::Whole<Complex<Part>>, Reduction::kProd>>(
      InstructionSet::kPortable);
}

template <class Element>
ReduceKernel real_kernel(Reduction reduction, InstructionSet set) {
  using enum Reduction;
  using Unsigned = Wrapping<Element>::Type;
  if (reduction == kMax) return kernel_for<Element, kMax>(set);
  if (reduction == kMin) return kernel_for<Element, kMin>(set);
  if constexpr (kIsFloat8<Element>) {
    if (reduction == kSum) return kernel_for<Element, kSum>(set);
    if (reduction == kProd) return kernel_for<Element, kProd>(set);
  } else if constexpr (!std::is_same_v<Element, elements::Bool>) {
    const auto compiled = [set]<ReduceKernel kLoop> { return compiled_for<kLoop>(set); };
    if (reduction == kSum) return with_sum_loop<Element>(set, compiled);
    if (reduction == kProd) return kernel_for<Unsigned, kProd>(set);
  }
  if constexpr (std::is_integral_v<typename Element::Value>) {
    if (reduction == kAnd) return kernel_for<Unsigned, kAnd>(set);
    if (reduction == kOr) return kernel_for<Unsigned, kOr>(set);
    if (reduction == kXor) return kernel_for<Unsigned, kXor>(set);
  }
  return nullptr;
}

using KernelTable = std::array<std::array<ReduceKernel, kReductionCount>, kDtypes.size()>;

const KernelTable kBestKernels = [] {
  KernelTable table{};
  for (std::size_t index = 0; index < kDtypes.size(); ++index) {
    const auto dtype = static_cast<Dtype>(index);
    for (std::size_t reduction = 0; reduction < kReductionCount; ++reduction) {
      table[index][reduction] =
          reduce_kernel(dtype, static_cast<Reduction>(reduction), quickest_set_for(dtype));
    }
  }
  return table;
}();

template <bool kWiden>
void convert_narrow_float(Dtype dtype, const void* input, void* output, std::size_t count) {
  elements::visit(dtype, [&]<class Element>(Element) {
    if constexpr (std::is_same_v<typename Element::Value, float>) {
      using From = std::conditional_t<kWiden, Element, Plain<float>>;
      using To = std::conditional_t<kWiden, Plain<float>, Element>;
      compiled_for<&convert<From, To>>(quickest_set_for(dtype))(input, output, count);
    } else {
      fail(name_of(dtype), " is not a narrow float");
    }
  });
}

}  // namespace

ReduceKernel reduce_kernel(Dtype dtype, Reduction reduction, InstructionSet set) {
  if (dtype == Dtype::kComplex64) return complex_kernel<float>(reduction, set);
  if (dtype == Dtype::kComplex128) return complex_kernel<double>(reduction, set);
  return elements::visit(
      dtype, [&]<class Element>(Element) { return real_kernel<Element>(reduction, set); });
}

ReduceKernel reduce_kernel(Dtype dtype, Reduction reduction) {
  const ReduceKernel kernel = kBestKernels[index_of(dtype)][std::to_underlying(reduction)];
  if (kernel == nullptr) fail("this reduction is not defined for ", name_of(dtype));
  return kernel;
}

void sum_and_refill(Dtype dtype, const std::byte* first, const std::byte* second, std::byte* output,
                    int divisor, Refill refill, InstructionSet set) {
  elements::visit(part_of(dtype), [&]<class Element>(Element) {
    if constexpr (std::is_same_v<Element, elements::Bool>) {
      fail("this reduction is not defined for bool");
    } else if constexpr (kIsFloat8<Element>) {
      kernel_for<Element, Reduction::kSum>(set)(std::array{first, second}, output, refill.bytes,
                                                divisor);
      cache::copy(refill.chunk, refill.from, refill.bytes);
    } else {
      const auto kernel = with_sum_loop<Element>(set, [set]<ReduceKernel kLoop> {
        return compiled_for<&sum_refilling<kLoop, sizeof(typename Element::Stored)>>(set);
      });
      kernel(first, second, output, divisor, refill);
    }
  });
}

void widen(Dtype dtype, const std::byte* input, float* output, std::size_t count) {
  convert_narrow_float<true>(dtype, input, output, count);
}

void narrow(Dtype dtype, const float* input, std::byte* output, std::size_t count) {
  convert_narrow_float<false>(dtype, input, output, count);
}

}  // namespace jaxmpi
