// Presents a payload to MPI as it wants it: contiguous, in a datatype that it has, in pieces whose
// counts fit an int. A single array that is all this already is not copied.
#pragma once

#include <functional>
#include <span>

#include "transport/payload.h"
#include "transport/turn.h"

namespace jaxmpi {

inline constexpr int kFirstBlock = 0;
inline constexpr std::span<const int> kOneBlock(&kFirstBlock, 1);
inline constexpr std::span<const int> kNoBlock;

struct Blocks {
  std::span<const int> inputs;   // the input's blocks that a piece holds, in this order
  std::span<const int> outputs;  // likewise
  int most = 1;                  // on any rank, so that all cut the same pieces
  bool scratch = false;          // a piece's input may be written, and its output has `most` blocks
  bool in_place = false;         // a piece's output may be its input, whatever its blocks
};

// Fills the piece's output from its input. With one block each, they may be the same memory.
using PieceFunction = std::function<void(const Leaf& piece)>;

// Pieces are plain bytes.
void move_in_pieces(Turn& turn, const Payload& payload, const Blocks& blocks,
                    const PieceFunction& move);

// A piece has one dtype. Narrow floats come as float32. Results are divided by `divisor`.
void reduce_in_pieces(Turn& turn, const Payload& payload, const Blocks& blocks, int divisor,
                      const PieceFunction& reduce);

}  // namespace jaxmpi
