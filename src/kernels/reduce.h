// Elementwise reductions, vectorised for the processor that they run on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/dtype.h"
#include "base/reduction.h"
#include "kernels/fused_copy.h"
#include "kernels/instruction_set.h"

namespace jaxmpi {

// Combines `count` elements of each input, in the order given, and divides sums of floats by
// `divisor`. Narrow floats accumulate in float32 and round once. `output` may be one of the inputs.
// One input is copied as it is; none gives the reduction's identity.
using ReduceKernel = void (*)(std::span<const std::byte* const> inputs, std::byte* output,
                              std::size_t count, int divisor);

// Converting float8 takes longer than fetching it.
inline InstructionSet quickest_set_for(Dtype dtype) {
  const bool is_float8 = is_narrow_float(dtype) && size_of(dtype) == 1;
  return is_float8 ? best_instruction_set() : streaming_instruction_set();
}

// Throws if the reduction is not defined for the dtype.
ReduceKernel reduce_kernel(Dtype dtype, Reduction reduction);

// Null if the reduction is not defined for the dtype.
ReduceKernel reduce_kernel(Dtype dtype, Reduction reduction, InstructionSet set);

// The sum of two inputs, as above. One of them is the chunk that is refilled meanwhile.
void sum_and_refill(Dtype dtype, const std::byte* first, const std::byte* second, std::byte* output,
                    int divisor, Refill refill, InstructionSet set);

// Conversions between a narrow float and float32.
void widen(Dtype dtype, const std::byte* input, float* output, std::size_t count);
void narrow(Dtype dtype, const float* input, std::byte* output, std::size_t count);

}  // namespace jaxmpi
