// oneMKL and FFTW as engines. Both have the FFTW 3 interface, and neither is linked.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "fft/lines.h"

namespace jaxmpi::fft {

enum class Library : std::uint8_t { kMkl, kFftw };

// Where the `fft` extra put oneMKL, which is not where the loader looks.
void set_mkl_path(const std::string& path);

// Loads it if need be.
bool has_library(Library library);

std::unique_ptr<LineTransform> plan_library_lines(LineType type, Library library);

}  // namespace jaxmpi::fft
