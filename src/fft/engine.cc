#include "fft/engine.h"

#include <array>
#include <optional>

#include "fft/builtin_engine.h"
#include "fft/library_engine.h"

namespace jaxmpi::fft {
namespace {

// oneMKL is tuned for Intel's processors, and is slower than FFTW on others.
std::optional<Library> best_library() {
  std::array libraries{Library::kFftw, Library::kMkl};
#ifdef __x86_64__
  if (__builtin_cpu_is("intel")) std::swap(libraries[0], libraries[1]);
#endif
  for (const Library library : libraries) {
    if (has_library(library)) return library;
  }
  return std::nullopt;
}

Library library_of(Engine engine) {
  return engine == Engine::kMkl ? Library::kMkl : Library::kFftw;
}

}  // namespace

bool engine_takes(Engine engine, Index length) {
  if (engine == Engine::kMkl || engine == Engine::kFftw) return has_library(library_of(engine));
  return length <= kLongestBuiltinLine || (engine == Engine::kAuto && best_library());
}

std::unique_ptr<LineTransform> plan_lines(Engine engine, LineType type, Index count) {
  if (engine == Engine::kMkl || engine == Engine::kFftw) {
    return plan_library_lines(type, library_of(engine));
  }
  const bool lanes_would_idle = count < 4 && type.length >= 1024;
  if (engine == Engine::kAuto && (lanes_would_idle || type.length > kLongestBuiltinLine)) {
    if (const auto library = best_library()) return plan_library_lines(type, *library);
  }
  return plan_builtin_lines(type);
}

}  // namespace jaxmpi::fft
