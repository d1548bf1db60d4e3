// The mixed-radix transform of one array, whose values are numbers or SIMD vectors of them.
#pragma once

#include <array>
#include <cmath>
#include <numbers>
#include <utility>
#include <vector>

#include "layout/box.h"

// Everything here is inlined into a caller that has the instructions for its vectors.
#pragma GCC diagnostic ignored "-Wpsabi"

namespace jaxmpi::fft {

template <class V>
struct Complex {
  V re, im;

  // Left to itself, GCC copies the struct 16 bytes at a time, which halves the speed.
  Complex() = default;
  Complex(const V& real, const V& imag) : re(real), im(imag) {}
  Complex(const Complex& z) : re(z.re), im(z.im) {}
  Complex& operator=(const Complex& z) {  // NOLINT(bugprone-unhandled-self-assignment)
    re = z.re;
    im = z.im;
    return *this;
  }

  Complex operator+(const Complex& z) const { return {re + z.re, im + z.im}; }
  Complex operator-(const Complex& z) const { return {re - z.re, im - z.im}; }
  Complex plus_i(const Complex& z) const { return {re - z.im, im + z.re}; }
  Complex minus_i(const Complex& z) const { return {re + z.im, im - z.re}; }
  Complex conj() const { return {re, -im}; }
  template <class T>
  Complex operator*(const Complex<T>& w) const {
    return {re * w.re - im * w.im, re * w.im + im * w.re};
  }
  template <class T>
  Complex scaled(T factor) const {
    return {re * factor, im * factor};
  }
};

// Calls `body` with 0 to N - 1 as constants, so that arrays indexed by them stay in registers.
template <int N, class Body>
void unrolled(Body body) {
  [&]<int... I>(std::integer_sequence<int, I...>) { (body(std::integral_constant<int, I>{}), ...); }
  (std::make_integer_sequence<int, N>{});
}

inline constexpr std::array kRadices = {8, 6, 10, 4, 2, 3, 5, 7, 11, 13};

// Radices that multiply to `length`, or to less if it has a larger prime factor.
inline Indices factorize(Index length) {
  Indices radices;
  const auto take = [&](int radix) {
    radices.push_back(radix);
    length /= radix;
  };
  // 16 is quicker as 4 x 4, and 48 as 8 x 6, than with a sweep for a lone 2.
  while (length % 8 == 0 && (length % 32 != 16 || length % 3 == 0 || length % 5 == 0)) take(8);
  while (length % 4 == 0 && length % 9 != 0 && length % 15 != 0 && length % 25 != 0) take(4);
  for (const int radix : kRadices) {
    while (length % radix == 0) take(radix);
  }
  return radices;
}

// exp(-2 pi i k / n)
template <class T>
Complex<T> root(Index k, Index n) {
  const long double angle = -2 * std::numbers::pi_v<long double> * k / n;
  return {static_cast<T>(std::cos(angle)), static_cast<T>(std::sin(angle))};
}

// The forward transform of R values in registers. Every `Step`th of `roots` is an R-th root of 1.
template <int R, int Step = 1, class Z, class T>
std::array<Z, R> butterfly(const std::array<Z, R>& x, const Complex<T>* roots) {
  constexpr int kHalf = R / 2;
  std::array<Z, R> y;
  if constexpr (R == 1) {
    y = x;
  } else if constexpr (R % 4 == 2 && R > 2) {
    // The factors are coprime, so another order of the values spares the twiddles (Good, Thomas).
    std::array<Z, kHalf> sums, differences;
    unrolled<kHalf>([&](auto j) {
      sums[j] = x[2 * j] + x[(2 * j + kHalf) % R];
      differences[j] = x[2 * j] - x[(2 * j + kHalf) % R];
    });
    sums = butterfly<kHalf, 2>(sums, roots);
    differences = butterfly<kHalf, 2>(differences, roots);
    unrolled<R>([&](auto k) { y[k] = (k % 2 == 0 ? sums : differences)[k % kHalf]; });
  } else if constexpr (R % 2 == 0) {
    std::array<Z, kHalf> even, odd;
    unrolled<kHalf>([&](auto j) { even[j] = x[2 * j], odd[j] = x[2 * j + 1]; });
    even = butterfly<kHalf>(even, roots);
    odd = butterfly<kHalf>(odd, roots);
    unrolled<kHalf>([&](auto k) {
      constexpr int kEighths = 8 * k / R;
      Z z = odd[k];
      if constexpr (kEighths % 2 == 1) z = z.minus_i(z).scaled(std::numbers::sqrt2_v<T> / 2);
      y[k] = kEighths < 2 ? even[k] + z : even[k].minus_i(z);
      y[k + kHalf] = kEighths < 2 ? even[k] - z : even[k].plus_i(z);
    });
  } else {
    std::array<Z, kHalf> sums, differences;
    y[0] = x[0];
    unrolled<kHalf>([&](auto j) {
      sums[j] = x[j + 1] + x[R - 1 - j];
      differences[j] = x[j + 1] - x[R - 1 - j];
      y[0] = y[0] + sums[j];
    });
    unrolled<kHalf>([&](auto k) {
      Z cosines = x[0], sines;
      unrolled<kHalf>([&](auto j) {
        const Complex<T>& w = roots[(j + 1) * (k + 1) % R * Step];
        cosines = cosines + sums[j].scaled(w.re);
        sines = j == 0 ? differences[j].scaled(w.im) : sines + differences[j].scaled(w.im);
      });
      y[k + 1] = cosines.plus_i(sines);
      y[R - 1 - k] = cosines.minus_i(sines);
    });
  }
  return y;
}

// Decimation in frequency, in place. It leaves mode k at `position(k)`.
template <class T>
class Butterflies {
 public:
  explicit Butterflies(Index size) : size_(size), positions_(size), leaf_(size) {
    Index span = size;
    for (const Index radix : factorize(size)) {
      Sweep sweep{radix, span / radix, {}, {}};
      for (Index k = 0; k < radix; ++k) sweep.roots.push_back(root<T>(k, radix));
      for (Index j = 1; j < sweep.stride; ++j) {
        for (Index k = 1; k < radix; ++k) sweep.twiddles.push_back(root<T>(j * k, span));
      }
      for (Index k = 0; k < size; ++k) positions_[k] += k / (size / span) % radix * sweep.stride;
      if (span > kLargestLeaf) leaf_ = sweep.stride;
      span /= radix;
      count_ += size / radix;
      sweeps_.push_back(std::move(sweep));
    }
  }

  Index size() const { return size_; }
  Index count() const { return count_; }
  Index position(Index mode) const { return positions_[mode]; }

  // Depth first: a leaf is finished while it is in the nearest cache. `hook` is called about
  // `count()` times, evenly.
  template <class Z, class Hook>
  void operator()(Z* values, Hook hook) const {
    for (Index start = 0; start < size_; start += leaf_) {
      for (const Sweep& sweep : sweeps_) {
        const Index span = std::max(sweep.radix * sweep.stride, leaf_);
        if (start != 0 && start % span != 0) continue;
        unrolled<kRadices.size()>([&](auto i) {
          if (sweep.radix == kRadices[i]) apply<kRadices[i]>(sweep, values + start, span, hook);
        });
      }
    }
  }

 private:
  static constexpr Index kLargestLeaf = 256;

  struct Sweep {
    Index radix;
    Index stride;
    std::vector<Complex<T>> roots;
    std::vector<Complex<T>> twiddles;
  };

  template <int R, class Z, class Hook>
  static void apply(const Sweep& sweep, Z* values, Index count, Hook hook) {
    const Index stride = sweep.stride;
    const Complex<T>* roots = sweep.roots.data();
    const auto transform = [&](Z* at) {
      hook();
      std::array<Z, R> x;
      unrolled<R>([&](auto k) { x[k] = at[k * stride]; });
      return butterfly<R>(x, roots);
    };
    for (Z *block = values, *end = values + count; block != end; block += R * stride) {
      const auto first = transform(block);
      unrolled<R>([&](auto k) { block[k * stride] = first[k]; });
      const Complex<T>* twiddles = sweep.twiddles.data();
      for (Z* at = block + 1; at != block + stride; ++at, twiddles += R - 1) {
        const auto y = transform(at);
        at[0] = y[0];
        unrolled<R - 1>([&](auto k) { at[(k + 1) * stride] = y[k + 1] * twiddles[k]; });
      }
    }
  }

  Index size_;
  Indices positions_;
  Index leaf_;
  Index count_ = 1;
  std::vector<Sweep> sweeps_;
};

}  // namespace jaxmpi::fft
