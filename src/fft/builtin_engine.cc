#include "fft/builtin_engine.h"

#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "fft/butterflies.h"
#include "fft/lanes.h"

namespace jaxmpi::fft {
namespace {

bool is_smooth(Index size) { return product(factorize(size)) == size; }

// A size with a large prime factor is done as a convolution of this size, by Bluestein's method.
Index butterfly_size(Index size) {
  if (is_smooth(size)) return size;
  Index padded = round_up(2 * size - 1, 8);
  while (!is_smooth(padded) || padded % 11 == 0 || padded % 13 == 0) padded += 8;
  return padded;
}

// Read in the opposite order, the forward transform's modes are the backward one's. A real line of
// even length is taken as a complex one of half that, so lines never mix: a NaN stays in its own.
template <class T>
class BuiltinLines final : public LineTransform {
 public:
  BuiltinLines(LineType type, InstructionSet set)
      : type_(type),
        set_(set),
        halved_(type.is_real() && type.length % 2 == 0),
        size_(halved_ ? type.length / 2 : type.length),
        butterflies_(butterfly_size(size_)) {
    if (butterflies_.size() != size_) plan_convolution();
    const bool backward = type.kind == Kind::kBackward || type.kind == Kind::kRealBackward;
    for (Index k = 0; k < size_; ++k) {
      const Index mode = backward ? (size_ - k) % size_ : k;
      order_.push_back(chirp_.empty() ? butterflies_.position(mode) : mode);
    }
    order_.push_back(size_);  // a halved line has one more mode than values
    for (Index k = 0; halved_ && 2 * k <= size_; ++k) halving_.push_back(root<T>(k, type.length));
  }

  std::size_t scratch_bytes() const override {
    return (chirp_.empty() ? size_ + 1 : 2 * butterflies_.size()) * 2 * kWidestVector;
  }

  [[gnu::flatten]] void run(const LineBatch& batch, std::byte* scratch,
                            Prefetcher& ahead) const override {
#ifdef __x86_64__
    if (set_ == InstructionSet::kAvx512) return run_avx512(batch, scratch, ahead);
    if (set_ == InstructionSet::kAvx2) return run_avx2(batch, scratch, ahead);
#endif
    run_with<Lanes<T, 16>>(batch, scratch, ahead);
  }

 private:
  static constexpr int kWidestVector = 64;

#ifdef __x86_64__
  [[gnu::flatten, gnu::target("avx2")]] void run_avx2(const LineBatch& batch, std::byte* scratch,
                                                      Prefetcher& ahead) const {
    run_with<Lanes<T, 32>>(batch, scratch, ahead);
  }

  [[gnu::flatten, gnu::target("avx512f,avx512dq,avx512vl")]] void run_avx512(
      const LineBatch& batch, std::byte* scratch, Prefetcher& ahead) const {
    run_with<Lanes<T, kWidestVector>>(batch, scratch, ahead);
  }
#endif

  template <class L>
  void run_with(const LineBatch& batch, std::byte* scratch, Prefetcher& ahead) const {
    auto* values = reinterpret_cast<typename L::Value*>(scratch);
    const bool real_in = type_.kind == Kind::kRealForward;
    const bool real_out = type_.kind == Kind::kRealBackward;
    const Storage real = halved_ ? Storage::kRealPairs : Storage::kReal;
    const T scale = real_in && halved_ ? batch.scale / 2 : batch.scale;
    const int pace =
        std::ceil(ahead.lines_per_value() * type_.modes() * L::kCount / butterflies_.count());
    for (Index line = 0; line < batch.count; line += L::kCount) {
      const Index count = std::min<Index>(L::kCount, batch.count - line);
      L::load(batch.in.from(line), real_in ? real : Storage::kComplex, count,
              real_in ? size_ : type_.modes(), values);
      if (real_out) from_real_modes(values);
      transform(values, [&] { ahead.fetch(pace); });
      if (real_in && halved_) to_real_modes(values);
      L::store(batch.out.from(line), real_out ? real : Storage::kComplex, count,
               real_out ? size_ : type_.modes(), values, order_.data(), scale);
    }
  }

  void plan_convolution() {
    const Index padded = butterflies_.size();
    std::vector<Complex<double>> kernel(padded, {0, 0});
    for (Index j = 0; j < size_; ++j) {
      chirp_.push_back(root<T>(j * j % (2 * size_), 2 * size_));
      kernel[j] = kernel[(padded - j) % padded] =
          root<double>(j * j % (2 * size_), 2 * size_).conj().scaled(1.0 / padded);
    }
    const Butterflies<double> precise(padded);
    precise(kernel.data(), [] {});
    for (Index k = 0; k < padded; ++k) {
      const Complex<double>& mode = kernel[precise.position(k)];
      filter_.emplace_back(mode.re, mode.im);
    }
  }

  // The butterflies are inlined once, which is why they sit in a loop.
  template <class Z, class Hook>
  void transform(Z* values, Hook hook) const {
    const Index padded = butterflies_.size();
    if (!chirp_.empty()) {
      for (Index j = 0; j < size_; ++j) values[j] = values[j] * chirp_[j];
      for (Index j = size_; j < padded; ++j) values[j] = Z{};
    }
    Z* filtered = values + padded;
    for (Z* array = values;; array = filtered) {
      butterflies_(array, hook);
      if (chirp_.empty()) return;
      if (array == filtered) break;
      for (Index k = 0; k < padded; ++k) {
        filtered[k] = values[butterflies_.position(k)] * filter_[k];
      }
    }
    for (Index k = 0; k < size_; ++k) {
      values[k] = filtered[butterflies_.position(k == 0 ? 0 : padded - k)] * chirp_[k];
    }
  }

  // Twice the modes of a real line, from those of its halved form.
  template <class Z>
  void to_real_modes(Z* values) const {
    values[size_] = values[0];
    for (Index k = 0; 2 * k <= size_; ++k) {
      Z &low = values[order_[k]], &high = values[order_[size_ - k]];
      const Z even = low + high.conj(), odd = (low - high.conj()) * halving_[k];
      low = even.minus_i(odd);
      high = even.plus_i(odd).conj();
    }
  }

  // Like NumPy, this ignores the imaginary parts of the mean and of the Nyquist mode.
  template <class Z>
  void from_real_modes(Z* values) const {
    values[0].im = Z{}.im;
    if (!halved_) {
      for (Index k = 1; 2 * k < size_; ++k) values[size_ - k] = values[k].conj();
      return;
    }
    values[size_].im = Z{}.im;
    for (Index k = 0; 2 * k <= size_; ++k) {
      Z &low = values[k], &high = values[size_ - k];
      const Z even = low + high.conj(), odd = (low - high.conj()) * halving_[k].conj();
      low = even.plus_i(odd);
      high = even.minus_i(odd).conj();
    }
  }

  LineType type_;
  InstructionSet set_;
  bool halved_;
  Index size_;  // of the complex transform
  Butterflies<T> butterflies_;
  std::vector<std::int32_t> order_;
  std::vector<Complex<T>> halving_;
  std::vector<Complex<T>> chirp_;
  std::vector<Complex<T>> filter_;
};

}  // namespace

std::unique_ptr<LineTransform> plan_builtin_lines(LineType type, InstructionSet set) {
  if (type.length > kLongestBuiltinLine) {
    fail("the builtin FFT engine takes axes of up to ", kLongestBuiltinLine, " cells, not ",
         type.length);
  }
  if (type.is_double) return std::make_unique<BuiltinLines<double>>(type, set);
  return std::make_unique<BuiltinLines<float>>(type, set);
}

}  // namespace jaxmpi::fft
