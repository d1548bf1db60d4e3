// The two kernels, as the work of one thread. Every device compiles this same source.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/dtype.h"
#include "kernels/combine.h"

namespace jaxmpi::device {

// Copies `count` words of a strided box, from the `first` in row-major order on.
struct StridedCopy {
  static constexpr int kMostLoops = 10;
  struct Loop {
    std::int64_t count;
    std::int64_t from_stride;
    std::int64_t to_stride;
  };

  const std::byte* from;  // null for zeros
  std::byte* to;
  std::int64_t first;
  std::int64_t count;
  std::int32_t word_bytes;  // 1, 2, 4, 8 or 16; it divides every address
  std::int32_t loop_count;
  std::array<Loop, kMostLoops> loops;  // the fastest first
};

// Combines `count` elements of each of some equally spaced terms, in order, as the host does.
struct Fold {
  const std::byte* terms;
  std::int64_t term_stride;
  std::byte* output;  // may be one of the terms
  std::int64_t count;
  std::int32_t term_count;
  std::int32_t divisor;
  Dtype dtype;  // not a complex one
  Reduction reduction;
};

using WideWord [[gnu::vector_size(16)]] = std::uint32_t;

template <class Word>
void copy_word(const std::byte* from, std::int64_t from_offset, std::byte* to) {
  *reinterpret_cast<Word*>(to) =
      from == nullptr ? Word{} : *reinterpret_cast<const Word*>(from + from_offset);
}

inline void copy_at(const StridedCopy& copy, std::int64_t index) {
  auto rest = static_cast<std::uint64_t>(copy.first + index);
  std::int64_t from = 0;
  std::byte* to = copy.to;
  // Unrolled, the loops are read where the launch has put them, and need no copy in each thread.
#pragma GCC unroll 10
  for (int level = 0; level < StridedCopy::kMostLoops; ++level) {
    if (level >= copy.loop_count) continue;
    const StridedCopy::Loop& loop = copy.loops[level];
    const std::uint64_t outer = rest / loop.count;
    const auto step = static_cast<std::int64_t>(rest - outer * loop.count);
    from += step * loop.from_stride;
    to += step * loop.to_stride;
    rest = outer;
  }
  // clang-format off
  switch (copy.word_bytes) {
    case 1: return copy_word<std::uint8_t>(copy.from, from, to);
    case 2: return copy_word<std::uint16_t>(copy.from, from, to);
    case 4: return copy_word<std::uint32_t>(copy.from, from, to);
    case 8: return copy_word<std::uint64_t>(copy.from, from, to);
    default: return copy_word<WideWord>(copy.from, from, to);
  }
  // clang-format on
}

template <class Element, class Value = typename Element::Value>
Value combined(Reduction reduction, Value a, Value b) {
  using elements::combine;
  using Wrapped = typename elements::Wrapping<Element>::Type::Value;
  if (reduction == Reduction::kMax) return combine<Reduction::kMax>(a, b);
  if (reduction == Reduction::kMin) return combine<Reduction::kMin>(a, b);
  if (reduction == Reduction::kProd) return combine<Reduction::kProd, Wrapped>(a, b);
  if constexpr (std::is_integral_v<Value>) {
    if (reduction == Reduction::kAnd) return combine<Reduction::kAnd>(a, b);
    if (reduction == Reduction::kOr) return combine<Reduction::kOr>(a, b);
    if (reduction == Reduction::kXor) return combine<Reduction::kXor>(a, b);
  }
  return combine<Reduction::kSum, Wrapped>(a, b);
}

template <class Element>
void fold_at(const Fold& fold, std::int64_t index) {
  using Stored = typename Element::Stored;
  using Value = typename Element::Value;
  const auto term = [&](int number) {
    return Element::load(
        reinterpret_cast<const Stored*>(fold.terms + number * fold.term_stride)[index]);
  };
  Value value = term(0);
#pragma GCC unroll 1
  for (int number = 1; number < fold.term_count; ++number) {
    value = combined<Element>(fold.reduction, value, term(number));
  }
  if constexpr (std::is_floating_point_v<Value>) {
    if (fold.divisor != 1) value /= static_cast<Value>(fold.divisor);
  }
  reinterpret_cast<Stored*>(fold.output)[index] = Element::store(value);
}

inline void fold_any_at(const Fold& fold, std::int64_t index) {
  elements::visit(fold.dtype, [&]<class Element>(Element) { fold_at<Element>(fold, index); });
}

}  // namespace jaxmpi::device
