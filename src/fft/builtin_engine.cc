#include "fft/builtin_engine.h"

#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "fft/sweeps.h"

namespace jaxmpi::fft {
namespace {

// A size with a large prime factor is done as a convolution of this size, by Bluestein's method.
Index butterfly_size(Index size) {
  if (is_smooth(size)) return size;
  Index padded = round_up(2 * size - 1, 8);
  while (!is_smooth(padded) || padded % 11 == 0 || padded % 13 == 0) padded += 8;
  return padded;
}

// Read in the opposite order, the forward transform's modes are the backward one's. A real line of
// even length is taken as a complex one of half that, so lines never mix: a NaN stays in its own.
template <class L>
class BuiltinLines final : public LineTransform {
 public:
  explicit BuiltinLines(LineType type)
      : type_(type),
        halved_(type.is_real() && type.length % 2 == 0),
        size_(halved_ ? type.length / 2 : type.length),
        sweeps_(butterfly_size(size_)),
        places_(size_) {
    if (sweeps_.size() != size_) plan_convolution();
    const bool backward = type.kind == Kind::kBackward || type.kind == Kind::kRealBackward;
    for (Index k = 0; k < size_; ++k) {
      const Index mode = backward ? (size_ - k) % size_ : k;
      order_.push_back(chirp_.empty() ? sweeps_.position(mode) : mode);
      places_[order_.back()] = k;
    }
    order_.push_back(size_);  // a halved line has one more mode than values
    for (Index k = 0; halved_ && 2 * k <= size_; ++k) halving_.push_back(root<T>(k, type.length));
  }

  std::size_t scratch_bytes() const override { return 2 * values_per_group() * 2 * kWidestVector; }

  bool visits_once() const override { return true; }

  void run(const LineBatch& batch, std::byte* scratch, Prefetcher& ahead) const override {
    L::template compiled<run_groups>()(this, &batch, reinterpret_cast<Value*>(scratch), &ahead);
  }

 private:
  using T = L::Number;
  using Value = L::Value;
  static constexpr int kWidestVector = 64;

  Index values_per_group() const { return chirp_.empty() ? size_ + 1 : 2 * sweeps_.size(); }

  // Lanes that are not all filled load slowly, so the last group overlaps the one before it. It is
  // loaded first, while its lines are as they came.
  static void run_groups(const BuiltinLines* self, const LineBatch* batch, Value* values,
                         Prefetcher* ahead) {
    ahead->set_pace(static_cast<double>(L::kCount * self->type_.modes()) /
                    std::max<Index>(self->sweeps_.values_swept(), 1));
    const Index count = std::min<Index>(L::kCount, batch->count);
    const auto group_at = [&](Index line) {
      line = std::min(line, batch->count - count);
      return LineBatch{batch->in.from(line), batch->out.from(line), count, batch->scale};
    };
    Value* last = values + self->values_per_group();
    if (batch->count % L::kCount != 0) self->load(group_at(batch->count), last);
    for (Index line = 0; line < batch->count; line += L::kCount) {
      const bool is_loaded = line + L::kCount > batch->count;
      self->run_group(group_at(line), is_loaded ? last : values, is_loaded, *ahead);
    }
  }

  Storage real_storage() const { return halved_ ? Storage::kRealPairs : Storage::kReal; }

  void load(const LineBatch& group, Value* values) const {
    const bool real_in = type_.kind == Kind::kRealForward;
    L::load(group.in, real_in ? real_storage() : Storage::kComplex, group.count,
            real_in ? size_ : type_.modes(), values);
  }

  void run_group(const LineBatch& group, Value* values, bool is_loaded, Prefetcher& ahead) const {
    const bool real_in = type_.kind == Kind::kRealForward;
    const bool real_out = type_.kind == Kind::kRealBackward;
    const T scale = real_in && halved_ ? group.scale / 2 : group.scale;
    const bool plain = !type_.is_real() && chirp_.empty() && sweeps_.takes_ends();
    Ends<T> ends{.places = places_.data(), .scale = scale};
    if (plain && L::is_across(group.out, group.count)) ends.out = group.out;
    if (!is_loaded && plain && L::is_across(group.in, group.count)) {
      ends.in = group.in;
    } else if (!is_loaded) {
      load(group, values);
    }
    if (real_out) from_real_modes(values);
    chirp_.empty() ? sweeps_(values, ends, ahead) : convolve(values, ahead);
    if (real_in && halved_) to_real_modes(values);
    if (ends.out.data != nullptr) return;
    L::store(group.out, real_out ? real_storage() : Storage::kComplex, group.count,
             real_out ? size_ : type_.modes(), values, order_.data(), scale);
  }

  void plan_convolution() {
    using Precise = Lanes<double, 16>;
    const Index padded = sweeps_.size();
    std::vector<Precise::Value> kernel(padded, {Precise::Vector{}, Precise::Vector{}});
    for (Index j = 0; j < size_; ++j) {
      const Complex<double> w = root<double>(j * j % (2 * size_), 2 * size_);
      chirp_.emplace_back(w.re, w.im);
      kernel[j] = kernel[(padded - j) % padded] = {Precise::Vector{w.re}, Precise::Vector{-w.im}};
    }
    const Sweeps<Precise> precise(padded);
    Prefetcher idle;
    precise(kernel.data(), {}, idle);
    for (Index k = 0; k < padded; ++k) {
      const Precise::Value& mode = kernel[precise.position(k)];
      filter_.emplace_back(mode.re[0] / padded, mode.im[0] / padded);
    }
  }

  void convolve(Value* values, Prefetcher& ahead) const {
    const Index padded = sweeps_.size();
    for (Index j = 0; j < size_; ++j) values[j] = values[j] * chirp_[j];
    for (Index j = size_; j < padded; ++j) values[j] = Value{};
    sweeps_(values, {}, ahead);
    Value* filtered = values + padded;
    for (Index k = 0; k < padded; ++k) filtered[k] = values[sweeps_.position(k)] * filter_[k];
    sweeps_(filtered, {}, ahead);
    for (Index k = 0; k < size_; ++k) {
      values[k] = filtered[sweeps_.position(k == 0 ? 0 : padded - k)] * chirp_[k];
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
  bool halved_;
  Index size_;  // of the complex transform
  Sweeps<L> sweeps_;
  std::vector<std::int32_t> order_;   // the position of each value of a result
  std::vector<std::int32_t> places_;  // and the reverse
  std::vector<Complex<T>> halving_;
  std::vector<Complex<T>> chirp_;
  std::vector<Complex<T>> filter_;
};

template <class T>
std::unique_ptr<LineTransform> plan_for(LineType type, [[maybe_unused]] InstructionSet set) {
#ifdef __x86_64__
  if (set == InstructionSet::kAvx512) return std::make_unique<BuiltinLines<Lanes<T, 64>>>(type);
  if (set == InstructionSet::kAvx2) return std::make_unique<BuiltinLines<Lanes<T, 32>>>(type);
#endif
  return std::make_unique<BuiltinLines<Lanes<T, 16>>>(type);
}

}  // namespace

std::unique_ptr<LineTransform> plan_builtin_lines(LineType type, InstructionSet set) {
  if (type.length > kLongestBuiltinLine) {
    fail("the builtin FFT engine takes axes of up to ", kLongestBuiltinLine, " cells, not ",
         type.length);
  }
  return type.is_double ? plan_for<double>(type, set) : plan_for<float>(type, set);
}

}  // namespace jaxmpi::fft
