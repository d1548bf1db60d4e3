// Moves lines between memory and SIMD vectors that hold one line in each lane.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "fft/butterflies.h"
#include "fft/lines.h"
#include "kernels/instruction_set.h"

namespace jaxmpi::fft {

// What a line's cells are: complex values, their two parts in turn, or their real parts.
enum class Storage : std::uint8_t { kComplex, kRealPairs, kReal };

template <class T, int Bytes>
struct VectorOf {
  using Type [[gnu::vector_size(Bytes)]] = T;
};

template <class T, int Bytes>
class Lanes {
 public:
  using Number = T;
  using Vector = VectorOf<T, Bytes>::Type;
  using Value = Complex<Vector>;
  static constexpr int kCount = Bytes / sizeof(T);

  // `kLoop`, compiled for the instructions that have such vectors.
  template <auto kLoop>
  static decltype(kLoop) compiled() {
#ifdef __x86_64__
    if constexpr (Bytes == 64)
      return &run_avx512<kLoop>;
    else if constexpr (Bytes == 32)
      return &run_avx2<kLoop>;
    else
#endif
      return &run_portable<kLoop>;
  }

  // Whether `count` complex lines lie side by side and fill the lanes.
  template <class Byte>
  static bool is_across(Lines<Byte> lines, Index count) {
    return lines.gap == 2 * kReal && count == kCount && lines.step != 2 * kReal;
  }

  static Value load_across(const std::byte* at) {
    const Vector a = read<Vector>(at), b = read<Vector>(at + Bytes);
    return {unzip<0, 1, kPerQuad>(a, b), unzip<1, 1, kPerQuad>(a, b)};
  }

  static void store_across(std::byte* at, const Value& z) {
    write(at, zip<0>(z.re, z.im));
    write(at + Bytes, zip<1>(z.re, z.im));
  }

  // Reads `length` values of each of `count` lines.
  static void load(Lines<const std::byte> in, Storage storage, Index count, Index length,
                   Value* to) {
    const Walk walk(in.step, storage);
    if (walk.imag == kReal && is_across(in, count)) {
      for (Index j = 0; j < length; ++j) to[j] = load_across(in.data + j * in.step);
      return;
    }
    const auto rows = row_starts(in, count);
    if (!walk.is_along(length)) {
      for (Index j = 0; j < length; ++j) to[j] = {Vector{}, Vector{}};
      for (int lane = 0; lane < kCount; ++lane) {
        for (Index j = 0; j < length && line_in(lane) < count; ++j) {
          auto* parts = reinterpret_cast<std::byte*>(to + j) + lane * kReal;
          write(parts, read<T>(rows[lane] + j * walk.step));
          if (walk.imag != 0) write(parts + Bytes, read<T>(rows[lane] + j * walk.step + walk.imag));
        }
      }
      return;
    }
    for_each_tile(walk, length, [&](Index j) {
      Tile tile;
      unrolled<kCount>([&](auto i) { tile[i] = read<Vector>(rows[i] + j * walk.step); });
      transpose(tile);
      if (walk.imag == 0) {
        unrolled<kCount>([&](auto i) { to[j + i] = {tile[i], Vector{}}; });
      } else {
        unrolled<kCount / 2>([&](auto i) { to[j + i] = {tile[2 * i], tile[2 * i + 1]}; });
      }
    });
  }

  // The reverse of `load`, with value j taken from `from[order[j]]`.
  static void store(Lines<std::byte> out, Storage storage, Index count, Index length,
                    const Value* from, const std::int32_t* order, T scale) {
    const auto value = [&](Index j) { return from[order[j]].scaled(scale); };
    const Walk walk(out.step, storage);
    if (walk.imag == kReal && is_across(out, count)) {
      for (Index j = 0; j < length; ++j) store_across(out.data + j * out.step, value(j));
      return;
    }
    const auto rows = row_starts(out, count);
    if (!walk.is_along(length)) {
      for (int lane = 0; lane < kCount; ++lane) {
        for (Index j = 0; j < length && line_in(lane) < count; ++j) {
          const auto* parts = reinterpret_cast<const std::byte*>(from + order[j]) + lane * kReal;
          write(rows[lane] + j * walk.step, scale * read<T>(parts));
          if (walk.imag != 0)
            write(rows[lane] + j * walk.step + walk.imag, scale * read<T>(parts + Bytes));
        }
      }
      return;
    }
    for_each_tile(walk, length, [&](Index j) {
      Tile tile;
      if (walk.imag == 0) {
        unrolled<kCount>([&](auto i) { tile[i] = value(j + i).re; });
      } else {
        unrolled<kCount / 2>([&](auto i) {
          const Value z = value(j + i);
          tile[2 * i] = z.re;
          tile[2 * i + 1] = z.im;
        });
      }
      transpose(tile);
      unrolled<kCount>([&](auto i) {
        if (line_in(i) < count) write(rows[i] + j * walk.step, tile[i]);
      });
    });
  }

 private:
  using Tile = std::array<Vector, kCount>;
  static constexpr Index kReal = sizeof(T);
  // Shuffles are cheapest within 16 bytes.
  static constexpr int kPerQuad = 16 / sizeof(T);

  // Bytes from one value of a line to the next, and to its imaginary part if it has one.
  struct Walk {
    Index step;
    Index imag;

    Walk(Index cell_step, Storage storage)
        : step(storage == Storage::kRealPairs ? 2 * cell_step : cell_step),
          imag(storage == Storage::kComplex ? kReal : step - cell_step) {}

    Index per_tile() const { return imag == 0 ? kCount : kCount / 2; }
    bool is_along(Index length) const { return step == imag + kReal && length >= per_tile(); }
  };

  // The last tile overlaps the one before.
  template <class Visit>
  static void for_each_tile(const Walk& walk, Index length, Visit visit) {
    const Index size = walk.per_tile();
    for (Index j = 0; j < length; j += size) visit(std::min(j, length - size));
  }

  template <class U>
  static U read(const void* at) {
    U value;
    std::memcpy(&value, at, sizeof value);
    return value;
  }

  template <class U>
  static void write(std::byte* at, const U& value) {
    std::memcpy(at, &value, sizeof value);
  }

  // The order in which `load_across` leaves the lines.
  static constexpr int line_in(int lane) {
    const int half = kPerQuad / 2, within = lane % kPerQuad;
    return within / half * (kCount / 2) + lane / kPerQuad * half + within % half;
  }

  template <class Byte>
  static std::array<Byte*, kCount> row_starts(Lines<Byte> lines, Index count) {
    std::array<Byte*, kCount> rows;
    unrolled<kCount>([&](auto lane) {
      rows[lane] = lines.from(std::min<Index>(line_in(lane), count - 1)).data;
    });
    return rows;
  }

  template <auto Pick>
  static Vector shuffle(const Vector& a, const Vector& b) {
    return [&]<int... I>(std::integer_sequence<int, I...>) {
      return __builtin_shufflevector(a, b, Pick(I)...);
    }(std::make_integer_sequence<int, kCount>{});
  }

  // In each `Span` lanes: the even (0) or odd (1) runs of `Run` lanes of a, then those of b.
  template <int Odd, int Run, int Span>
  static Vector unzip(const Vector& a, const Vector& b) {
    return shuffle<[](int i) {
      const int at = (2 * (i % Span / Run) + Odd) * Run + i % Run;
      return i - i % Span + at % Span + at / Span * kCount;
    }>(a, b);
  }

  // In each 16 bytes: the lower (0) or upper (1) halves of a and b, interleaved.
  template <int Upper>
  static Vector zip(const Vector& a, const Vector& b) {
    return shuffle<[](int i) {
      return i - i % kPerQuad + (Upper * kPerQuad + i % kPerQuad) / 2 + i % 2 * kCount;
    }>(a, b);
  }

  // Transposes every square of `Span` lanes by `Span` vectors, whose entries are `Run` by `Run`.
  template <int Run, int Span>
  static void transpose_squares(Tile& tile) {
    unrolled<std::countr_zero(unsigned{Span / Run})>([&](auto) {
      Tile old;
      unrolled<kCount>([&](auto i) { old[i] = tile[i]; });
      unrolled<kCount>([&](auto i) {
        constexpr int kAt = 2 * (i % Span / Run) * Run;
        constexpr int kFirst = i - i % Span + kAt % Span + i % Run;
        tile[i] = unzip<kAt / Span, Run, Span>(old[kFirst], old[kFirst + Run]);
      });
    });
  }

  static void transpose(Tile& tile) {
    transpose_squares<1, kPerQuad>(tile);
    transpose_squares<kPerQuad, kCount>(tile);
  }
};

}  // namespace jaxmpi::fft
