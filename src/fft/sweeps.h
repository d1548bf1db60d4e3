// The mixed-radix transform of a vector of lines: decimation in frequency, in place.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "fft/butterflies.h"
#include "fft/lanes.h"
#include "fft/prefetch.h"

namespace jaxmpi::fft {

// Lines that lie side by side need no sweep of their own to be loaded or stored.
template <class T>
struct Ends {
  Lines<const std::byte> in{};           // null if the values are loaded already
  Lines<std::byte> out{};                // null to leave the modes at their positions
  const std::int32_t* places = nullptr;  // for each position, where its mode goes in a line
  T scale = 1;
};

template <class L>
class Sweeps {
 public:
  using T = L::Number;
  using Value = L::Value;

  explicit Sweeps(Index size) : size_(size), positions_(size), leaf_(size) {
    Index span = size;
    for (const Index radix : factorize(size)) {
      Sweep sweep{radix, span / radix};
      unrolled<kRadices.size()>([&](auto i) {
        constexpr int kRadix = kRadices[i];
        if (radix != kRadix) return;
        // NOLINTBEGIN(misc-redundant-expression): it overlooks the template arguments
        const bool last = sweep.stride == 1;
        sweep.in_place = last ? L::template compiled<apply<kRadix, true, false>>()
                              : L::template compiled<apply<kRadix, false, false>>();
        sweep.at_end = last ? L::template compiled<apply<kRadix, true, true>>()
                            : L::template compiled<apply<kRadix, false, true>>();
        // NOLINTEND(misc-redundant-expression)
      });
      for (Index k = 0; k < radix; ++k) sweep.roots.push_back(root<T>(k, radix));
      for (Index j = 0; j < sweep.stride; ++j) {
        for (Index k = 1; k < radix; ++k) sweep.twiddles.push_back(root<T>(j * k, span));
      }
      for (Index k = 0; k < size; ++k) positions_[k] += k / (size / span) % radix * sweep.stride;
      if (span > kLargestLeaf) leaf_ = sweep.stride;
      span /= radix;
      sweeps_.push_back(std::move(sweep));
    }
  }

  Index size() const { return size_; }
  Index position(Index mode) const { return positions_[mode]; }
  Index values_swept() const { return size_ * std::ssize(sweeps_); }
  bool takes_ends() const { return sweeps_.size() > 1; }

  // Depth first: a leaf is finished while it is in the nearest cache.
  void operator()(Value* values, const Ends<T>& ends, Prefetcher& ahead) const {
    for (Index start = 0; start < size_; start += leaf_) {
      for (const Sweep& sweep : sweeps_) {
        const Index span = std::max(sweep.radix * sweep.stride, leaf_);
        if (start != 0 && start % span != 0) continue;
        const bool loads = &sweep == &sweeps_.front() && ends.in.data != nullptr;
        const bool stores = &sweep == &sweeps_.back() && ends.out.data != nullptr;
        const Kernel kernel = loads || stores ? sweep.at_end : sweep.in_place;
        kernel(&sweep, values, start, start + span, &ends, &ahead);
      }
    }
  }

 private:
  static constexpr Index kLargestLeaf = 256;

  struct Sweep;
  using Kernel = void (*)(const Sweep*, Value*, Index, Index, const Ends<T>*, Prefetcher*);

  struct Sweep {
    Index radix;
    Index stride;
    std::vector<Complex<T>> roots{};
    std::vector<Complex<T>> twiddles{};
    Kernel in_place = nullptr;
    Kernel at_end = nullptr;  // it stores the lines if it is the last, and else loads them
  };

  template <int R, bool kLast, bool kAtEnd>
  static void apply(const Sweep* sweep, Value* values, Index start, Index stop,
                    const Ends<T>* shared_ends, Prefetcher* ahead) {
    // Local copies, which the compiler can see that no store changes.
    const Ends<T> ends = *shared_ends;
    Prefetcher::Cursor cursor = ahead->cursor();
    const Index lines_ahead = ahead->lines_for(R);
    const Index stride = kLast ? 1 : sweep->stride;
    const Complex<T>*roots = sweep->roots.data(), *all_twiddles = sweep->twiddles.data();
    for (Index block = start; block < stop; block += R * stride) {
      for (Index j = 0; j < stride; ++j) {
        ahead->fetch(cursor, lines_ahead);
        Value* at = values + block + j;
        const Complex<T>* twiddles = all_twiddles + j * (R - 1);
        const auto get = [&](int k) -> Value {
          if constexpr (kAtEnd && !kLast) {
            return L::load_across(ends.in.data + j * ends.in.step + k * stride * ends.in.step);
          }
          return at[k * stride];
        };
        const auto put = [&](int k, const Value& mode) {
          if constexpr (kAtEnd && kLast) {
            L::store_across(ends.out.data + ends.places[block + k] * ends.out.step,
                            mode.scaled(ends.scale));
          } else {
            at[k * stride] = kLast || k == 0 ? mode : mode * twiddles[k - 1];
          }
        };
        butterfly<R, 1>(roots, get, put);
      }
    }
    ahead->cursor() = cursor;
  }

  Index size_;
  Indices positions_;
  Index leaf_;
  std::vector<Sweep> sweeps_;
};

}  // namespace jaxmpi::fft
