// Transforms that are short enough for registers. Their values are SIMD vectors of numbers.
#pragma once

#include <array>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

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
  [&]<int... I>(std::integer_sequence<int, I...>) {
    (body(std::integral_constant<int, I>{}), ...);
  }(std::make_integer_sequence<int, N>{});
}

inline constexpr std::array kRadices = {2, 3, 4, 5, 6, 7, 8, 10, 11, 12, 13, 15, 16, 20};

inline bool is_smooth(Index length) {
  for (const int radix : kRadices) {
    while (length % radix == 0) length /= radix;
  }
  return length == 1;
}

// The fewest radices that multiply to a smooth `length`, and of those the most even. They ascend,
// since the last sweep, which has no twiddles, has registers to spare.
inline Indices factorize(Index length, Index least = 2) {
  Indices best;
  for (const Index radix : kRadices) {
    if (radix < least || length % radix != 0) continue;
    Indices radices = factorize(length / radix, radix);
    radices.insert(radices.begin(), radix);
    const auto cost = [](const Indices& of) {
      return std::pair(of.size(), std::reduce(of.begin(), of.end()));
    };
    if (product(radices) == length && (best.empty() || cost(radices) < cost(best))) best = radices;
  }
  return best;
}

// exp(-2 pi i k / n)
template <class T>
Complex<T> root(Index k, Index n) {
  const long double angle = -2 * std::numbers::pi_v<long double> * k / n;
  return {static_cast<T>(std::cos(angle)), static_cast<T>(std::sin(angle))};
}

// The least number that leaves `a` when divided by M, and `b` when divided by N.
template <int M, int N>
int with_remainders(int a, int b) {
  constexpr int kOneAndNone = [] {
    int multiple = N;
    while (multiple % M != 1) multiple += N;
    return multiple;
  }();
  return (a * kOneAndNone + b * (M * N + 1 - kOneAndNone)) % (M * N);
}

// The forward transform of `get(0)` to `get(R - 1)`, whose modes go to `put(k, mode)`. Values are
// got as late and put as early as can be, which spares registers, but all are got before any is
// put. Every `Step`th of `roots` is an R-th root of 1.
template <int R, int Step, class T, class Get, class Put>
void butterfly(const Complex<T>* roots, Get get, Put put) {
  using Z = decltype(get(0));
  constexpr int kHalf = R / 2;
  constexpr int kCoprime = R % 2 == 0 ? R & -R : R == 15 ? 3 : R;
  if constexpr (R == 1) {
    put(0, get(0));
  } else if constexpr (kCoprime != R) {
    // With coprime factors, another order of the values spares the twiddles (Good, Thomas).
    constexpr int kOther = R / kCoprime;
    std::array<std::array<Z, kOther>, kCoprime> inner;
    unrolled<kOther>([&](int j) {
      butterfly<kCoprime, Step * kOther>(
          roots, [&](int i) { return get((kOther * i + kCoprime * j) % R); },
          [&](int k, const Z& z) { inner[k][j] = z; });
    });
    unrolled<kCoprime>([&](int first) {
      butterfly<kOther, Step * kCoprime>(
          roots, [&](int j) { return inner[first][j]; },
          [&](int second, const Z& z) {
            put(with_remainders<kCoprime, kOther>(first, second), z);
          });
    });
  } else if constexpr (R % 2 == 0) {
    std::array<Z, kHalf> even;
    butterfly<kHalf, 2 * Step>(
        roots, [&](int j) { return get(2 * j); }, [&](int k, const Z& z) { even[k] = z; });
    butterfly<kHalf, 2 * Step>(
        roots, [&](int j) { return get(2 * j + 1); },
        [&](int k, Z z) {
          const int sixteenths = 16 * k / R;
          if (sixteenths % 2 == 1) z = z * roots[k % 4 * Step];
          if (sixteenths % 4 == 2) z = z.minus_i(z).scaled(std::numbers::sqrt2_v<T> / 2);
          put(k, sixteenths < 4 ? even[k] + z : even[k].minus_i(z));
          put(k + kHalf, sixteenths < 4 ? even[k] - z : even[k].plus_i(z));
        });
  } else {
    std::array<Z, kHalf> sums, differences;
    const Z first = get(0);
    Z total = first;
    unrolled<kHalf>([&](int j) {
      const Z low = get(j + 1), high = get(R - 1 - j);
      sums[j] = low + high;
      differences[j] = low - high;
      total = total + sums[j];
    });
    put(0, total);
    unrolled<kHalf>([&](int k) {
      Z cosines = first, sines;
      unrolled<kHalf>([&](int j) {
        const Complex<T>& w = roots[(j + 1) * (k + 1) % R * Step];
        cosines = cosines + sums[j].scaled(w.re);
        sines = j == 0 ? differences[j].scaled(w.im) : sines + differences[j].scaled(w.im);
      });
      put(k + 1, cosines.plus_i(sines));
      put(R - 1 - k, cosines.minus_i(sines));
    });
  }
}

}  // namespace jaxmpi::fft
