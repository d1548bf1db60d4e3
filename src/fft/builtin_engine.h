// The built-in engine: several lines are transformed at once, one in each SIMD lane.
#pragma once

#include <memory>

#include "fft/lines.h"
#include "kernels/instruction_set.h"

namespace jaxmpi::fft {

// Past this, a vector of lines outgrows the caches.
inline constexpr Index kLongestBuiltinLine = Index{1} << 15;

std::unique_ptr<LineTransform> plan_builtin_lines(LineType type,
                                                  InstructionSet set = best_instruction_set());

}  // namespace jaxmpi::fft
