// Elementwise reductions, vectorised for the processor that they run on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/dtype.h"

namespace jaxmpi {

enum class Reduction : std::uint8_t { kSum, kProd, kMax, kMin, kAnd, kOr, kXor };
inline constexpr std::size_t kReductionCount = 7;

enum class InstructionSet : std::uint8_t { kPortable, kAvx2, kAvx512 };
InstructionSet best_instruction_set();

// Combines `count` elements of each input, in the order given, and divides floats by `divisor`.
// Narrow floats accumulate in float32 and round once. `output` may be one of the inputs. With no
// inputs, the result is the reduction's identity.
using ReduceKernel = void (*)(std::span<const std::byte* const> inputs, std::byte* output,
                              std::size_t count, int divisor);

// Throws if the reduction is not defined for the dtype.
ReduceKernel reduce_kernel(Dtype dtype, Reduction reduction,
                           InstructionSet set = best_instruction_set());

// Conversions between a narrow float and float32.
void widen(Dtype dtype, const std::byte* input, float* output, std::size_t count);
void narrow(Dtype dtype, const float* input, std::byte* output, std::size_t count);

}  // namespace jaxmpi
