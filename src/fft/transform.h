// A distributed FFT, as one rank runs it.
#pragma once

#include <cstddef>
#include <vector>

#include "fft/engine.h"
#include "fft/pass.h"
#include "layout/decomposition.h"
#include "transport/turn.h"

namespace jaxmpi::fft {

struct TransformSpec {
  Decomposition physical;
  std::vector<int> axes;                // if `real`, the last of these is the real one
  std::vector<int> spectral_grid = {};  // empty: as the route ends
  bool real = false;
  bool is_double = false;
  bool inverse = false;
  bool transposed = false;  // the transpose, not conjugated, of the transform described above
  double scale = 1;
  Index batch = 1;
  Engine engine = Engine::kAuto;
  int threads = 1;  // at most; ranks need not agree on it

  bool to_spectral() const { return inverse == transposed; }
};

// Holds no buffers and does not change, so one object serves any number of calls.
class Transform {
 public:
  Transform(const TransformSpec& spec, int rank);

  std::size_t input_bytes() const { return input_bytes_; }
  std::size_t output_bytes() const { return output_bytes_; }
  std::size_t workspace_bytes() const;
  Traffic traffic() const;

  // No two of the buffers overlap. A transform on one rank needs no `turn`.
  void run(Turn* turn, const std::byte* input, std::byte* output, std::byte* workspace) const;

 private:
  std::vector<Pass> passes_;
  std::size_t input_bytes_;
  std::size_t output_bytes_;
  std::size_t block_bytes_ = 0;  // of the workspace, for arrays between passes
  std::size_t tile_bytes_ = 0;
  std::size_t thread_bytes_ = 0;  // a tile and the engine's scratch
  int threads_ = 1;
};

}  // namespace jaxmpi::fft
