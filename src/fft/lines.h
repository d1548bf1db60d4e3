// One-dimensional transforms of many lines: all that a local engine has to do.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>

#include "fft/prefetch.h"
#include "layout/box.h"

namespace jaxmpi::fft {

// None is normalised. A real line of n values has n / 2 + 1 modes.
enum class Kind : std::uint8_t { kForward, kBackward, kRealForward, kRealBackward };

struct LineType {
  Kind kind;
  Index length;  // in physical space
  bool is_double;

  bool is_real() const { return kind >= Kind::kRealForward; }
  Index modes() const { return is_real() ? length / 2 + 1 : length; }
  Index real_bytes() const { return is_double ? 8 : 4; }
  Index complex_bytes() const { return 2 * real_bytes(); }
  auto operator<=>(const LineType&) const = default;
};

template <class Byte>
struct Lines {
  Byte* data;
  Index step;  // bytes from one value of a line to the next
  Index gap;   // bytes from one line to the next

  Lines from(Index line) const { return {data + line * gap, step, gap}; }
};

struct LineBatch {
  Lines<const std::byte> in;  // kept, unless it is also `out` or the kind is kRealBackward
  Lines<std::byte> out;
  Index count;
  double scale;
};

class LineTransform {
 public:
  virtual ~LineTransform() = default;
  virtual std::size_t scratch_bytes() const = 0;
  // Whether it does all its work in the scratch, and touches lines only to load and to store them.
  virtual bool visits_once() const = 0;
  // Threads may call this at once, each with its own scratch, aligned to 64 bytes.
  virtual void run(const LineBatch& batch, std::byte* scratch, Prefetcher& ahead) const = 0;
};

}  // namespace jaxmpi::fft
