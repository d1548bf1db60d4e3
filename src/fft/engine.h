// Chooses what transforms the lines along one axis.
#pragma once

#include <cstdint>
#include <memory>

#include "fft/lines.h"

namespace jaxmpi::fft {

enum class Engine : std::uint8_t { kAuto, kBuiltin, kMkl, kFftw };

// Whether `engine` is installed and takes lines of this length.
bool engine_takes(Engine engine, Index length);

// `count` is how many such lines a block has.
std::unique_ptr<LineTransform> plan_lines(Engine engine, LineType type, Index count);

}  // namespace jaxmpi::fft
