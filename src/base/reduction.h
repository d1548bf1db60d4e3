// The ways to combine two values.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace jaxmpi {

enum class Reduction : std::uint8_t { kSum, kProd, kMax, kMin, kAnd, kOr, kXor };
inline constexpr auto kReductions =
    std::to_array<std::string_view>({"sum", "prod", "max", "min", "and", "or", "xor"});
inline constexpr std::size_t kReductionCount = kReductions.size();

}  // namespace jaxmpi
