// Element types. Those narrower than a byte are widened before they reach C++.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace jaxmpi {

enum class Dtype : std::uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
  // The narrow floats, which are summed in float32, come last.
  kFloat16,
  kBfloat16,
  kFloat8E3M4,
  kFloat8E4M3,
  kFloat8E4M3Fn,
  kFloat8E4M3Fnuz,
  kFloat8E4M3B11Fnuz,
  kFloat8E5M2,
  kFloat8E5M2Fnuz,
};

struct DtypeInfo {
  std::string_view name;  // as NumPy spells it
  std::size_t size;
};

inline constexpr auto kDtypes = std::to_array<DtypeInfo>({
    {"bool", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"float32", 4},
    {"float64", 8},
    {"complex64", 8},
    {"complex128", 16},
    {"float16", 2},
    {"bfloat16", 2},
    {"float8_e3m4", 1},
    {"float8_e4m3", 1},
    {"float8_e4m3fn", 1},
    {"float8_e4m3fnuz", 1},
    {"float8_e4m3b11fnuz", 1},
    {"float8_e5m2", 1},
    {"float8_e5m2fnuz", 1},
});

constexpr std::size_t index_of(Dtype dtype) { return static_cast<std::size_t>(dtype); }
constexpr std::size_t size_of(Dtype dtype) { return kDtypes[index_of(dtype)].size; }
// Sizes are powers of two, and a division would show in the time of a small call.
constexpr std::size_t count_of(Dtype dtype, std::size_t bytes) {
  return bytes >> std::countr_zero(size_of(dtype));
}
constexpr std::string_view name_of(Dtype dtype) { return kDtypes[index_of(dtype)].name; }
constexpr bool is_narrow_float(Dtype dtype) { return dtype >= Dtype::kFloat16; }

// The type of a complex number's halves, or else the type itself.
constexpr Dtype part_of(Dtype dtype) {
  if (dtype == Dtype::kComplex64) return Dtype::kFloat32;
  return dtype == Dtype::kComplex128 ? Dtype::kFloat64 : dtype;
}

}  // namespace jaxmpi
