#include "fft/library_engine.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "base/buffer.h"
#include "base/bytes.h"
#include "base/error.h"
#include "fft/view.h"

namespace jaxmpi::fft {
namespace {

// Guards what follows, and the planners, which are not thread-safe.
std::mutex planning;
std::string mkl_path = "libmkl_rt.so";

void* open_library(Library library, bool is_double) {
  static std::map<std::string, void*> opened;
  const std::string fftw = is_double ? "libfftw3.so.3" : "libfftw3f.so.3";
  const auto [entry, fresh] = opened.try_emplace(library == Library::kMkl ? mkl_path : fftw);
  if (fresh) entry->second = dlopen(entry->first.c_str(), RTLD_NOW | RTLD_LOCAL);
  return entry->second;
}

class LibraryLines final : public LineTransform {
 public:
  LibraryLines(LineType type, Library library) : type_(type) {
    const std::scoped_lock lock(planning);
    void* handle = open_library(library, type.is_double);
    if (handle == nullptr) fail(library == Library::kMkl ? "oneMKL" : "FFTW", " is not installed");
    const auto find = [&](const std::string& name) {
      const std::string symbol = (type.is_double ? "fftw_" : "fftwf_") + name;
      void* function = dlsym(handle, symbol.c_str());
      if (function == nullptr) fail("the FFT library lacks ", symbol);
      return function;
    };
    const std::string suffix = !type.is_real()                   ? ""
                               : type.kind == Kind::kRealForward ? "_r2c"
                                                                 : "_c2r";
    planner_ = find("plan_guru64_dft" + suffix);
    execute_ = reinterpret_cast<decltype(execute_)>(find("execute_dft" + suffix));
    destroy_ = reinterpret_cast<decltype(destroy_)>(find("destroy_plan"));
    set_threads_ =
        reinterpret_cast<decltype(set_threads_)>(dlsym(handle, "MKL_Set_Num_Threads_Local"));
  }

  ~LibraryLines() override {
    const std::scoped_lock lock(planning);
    for (const auto& [geometry, plan] : plans_) destroy_(plan);
  }

  std::size_t scratch_bytes() const override { return 0; }
  bool visits_once() const override { return false; }

  void run(const LineBatch& batch, std::byte* /*scratch*/, Prefetcher& ahead) const override {
    // The caller has its own threads.
    const int threads = set_threads_ != nullptr ? set_threads_(1) : 0;
    const Index most = std::max<Index>(round_down(kGroupValues / type_.length, 8), 8);
    ahead.set_pace(1);
    for (Index line = 0; line < batch.count; line += most) {
      ahead.fetch(ahead.cursor(), ahead.lines_for(most * type_.modes()));
      run_group({batch.in.from(line), batch.out.from(line), std::min(most, batch.count - line),
                 batch.scale});
    }
    if (set_threads_ != nullptr) set_threads_(threads);
  }

 private:
  // FFTW sweeps a whole group for each radix, so a group should stay in the nearest cache.
  static constexpr Index kGroupValues = 2048;
  static constexpr unsigned kMeasure = 0;
  static constexpr unsigned kEstimate = 1U << 6U;
  static constexpr std::uintptr_t kAlignment = 16;

  struct Dimension {
    std::ptrdiff_t count, in_stride, out_stride;
  };

  Index in_bytes() const {
    return type_.kind == Kind::kRealForward ? type_.real_bytes() : type_.complex_bytes();
  }
  Index out_bytes() const {
    return type_.kind == Kind::kRealBackward ? type_.real_bytes() : type_.complex_bytes();
  }

  void run_group(const LineBatch& group) const {
    auto* in = const_cast<std::byte*>(group.in.data);
    if (type_.kind == Kind::kRealBackward) {
      // NumPy ignores these imaginary parts, and not every library does.
      const Index last = type_.length % 2 == 0 ? type_.length / 2 : 0;
      for (Index line = 0; line < group.count; ++line) {
        std::byte* imag = in + line * group.in.gap + type_.real_bytes();
        std::memset(imag, 0, type_.real_bytes());
        std::memset(imag + last * group.in.step, 0, type_.real_bytes());
      }
    }
    execute_(plan_for(group), in, group.out.data);
    if (group.scale == 1) return;
    const Index cells = type_.kind == Kind::kRealBackward ? type_.length : type_.modes();
    const View out{kOutput, 0, {group.out.gap, group.out.step}, out_bytes()};
    multiply(group.out.data, out.rows(std::array{group.count, cells}), type_.is_double, group.scale,
             group.scale);
  }

  // A plan holds only for the strides and the alignment that it was made with.
  void* plan_for(const LineBatch& group) const {
    const Index in_shift = reinterpret_cast<std::uintptr_t>(group.in.data) % kAlignment;
    const Index out_shift = reinterpret_cast<std::uintptr_t>(group.out.data) % kAlignment;
    const bool in_place = group.in.data == group.out.data;
    const Geometry geometry{group.count,   group.in.step, group.in.gap, group.out.step,
                            group.out.gap, in_shift,      out_shift,    in_place ? 1 : 0};
    const std::scoped_lock lock(planning);
    if (const auto found = plans_.find(geometry); found != plans_.end()) return found->second;

    // Measuring overwrites the arrays, so it gets its own.
    const auto room = [&](Buffer& buffer, const auto& lines, Index shift) {
      return buffer.reserve(type_.length * lines.step + group.count * lines.gap + 64) + shift;
    };
    Buffer in_room, out_room;
    void* in = room(in_room, group.in, in_shift);
    void* out = in_place ? in : room(out_room, group.out, out_shift);
    Dimension line{type_.length, group.in.step / in_bytes(), group.out.step / out_bytes()};
    Dimension lines{group.count, group.in.gap / in_bytes(), group.out.gap / out_bytes()};
    // Short groups are rare, and measuring a long line takes minutes.
    const Index values = group.count * type_.length;
    const bool worth_measuring = 2 * values > kGroupValues && type_.length <= Index{1} << 14;
    const unsigned flags = worth_measuring ? kMeasure : kEstimate;
    const auto make = [&](auto... last) {
      using Planner = void* (*)(int, Dimension*, int, Dimension*, void*, void*, decltype(last)...);
      return reinterpret_cast<Planner>(planner_)(1, &line, 1, &lines, in, out, last...);
    };
    void* plan = type_.is_real() ? make(flags) : make(type_.kind == Kind::kForward ? -1 : 1, flags);
    if (plan == nullptr) fail("the FFT library has no plan for an axis of length ", type_.length);
    return plans_[geometry] = plan;
  }

  using Geometry = std::array<Index, 8>;

  LineType type_;
  void* planner_;
  void (*execute_)(void* plan, void* in, void* out);
  void (*destroy_)(void* plan);
  int (*set_threads_)(int threads);  // oneMKL's alone; it returns the setting before
  mutable std::map<Geometry, void*> plans_;
};

}  // namespace

void set_mkl_path(const std::string& path) {
  const std::scoped_lock lock(planning);
  mkl_path = path;
}

bool has_library(Library library) {
  const std::scoped_lock lock(planning);
  return open_library(library, false) != nullptr && open_library(library, true) != nullptr;
}

std::unique_ptr<LineTransform> plan_library_lines(LineType type, Library library) {
  return std::make_unique<LibraryLines>(type, library);
}

}  // namespace jaxmpi::fft
