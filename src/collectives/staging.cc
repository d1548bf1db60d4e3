#include "collectives/staging.h"

#include <algorithm>
#include <bitset>
#include <vector>

#include "kernels/reduce.h"

namespace jaxmpi {
namespace {

// The bytes of one block in a piece.
std::size_t piece_bytes(int most_blocks) {
  constexpr std::size_t kWorthAMessage = 256UZ << 10U;
  constexpr std::size_t kLargestCount = 1UZ << 30U;
  const std::size_t limit = settings.mpi_message_bytes;
  const std::size_t wanted = std::max(limit / most_blocks, std::min(limit, kWorthAMessage));
  return round_down(std::min(wanted, kLargestCount / most_blocks), kCacheLine);
}

bool is_usable_as_it_is(const Payload& payload, const Blocks& blocks, std::size_t step) {
  if (payload.leaves().size() != 1 || blocks.scratch) return false;
  const Leaf& leaf = payload.leaves()[0];
  const bool may_write = blocks.in_place || leaf.input != leaf.output;
  return blocks.most == 1 || (payload.bytes() <= step && may_write &&
                              std::is_sorted(blocks.inputs.begin(), blocks.inputs.end()) &&
                              std::is_sorted(blocks.outputs.begin(), blocks.outputs.end()));
}

// All leaves of the payload have `dtype`, unless it is uint8.
void in_pieces(Turn& turn, const Payload& payload, const Blocks& blocks, Dtype dtype,
               const PieceFunction& function) {
  const bool widened = is_narrow_float(dtype);
  const std::size_t growth = widened ? sizeof(float) / size_of(dtype) : 1;
  const std::size_t step = piece_bytes(blocks.most) / growth;
  const bool direct = !widened && is_usable_as_it_is(payload, blocks, step);

  for (std::size_t index = 0; index < payload.whole().piece_count(step); ++index) {
    const Range range = payload.whole().piece(index, step);
    if (direct) {
      const Leaf& leaf = payload.leaves()[0];
      function({leaf.input + range.begin, leaf.output + range.begin, range.size(), dtype});
      continue;
    }
    const std::size_t bytes = range.size() * growth;
    const std::size_t output_blocks = blocks.scratch ? blocks.most : blocks.outputs.size();
    std::byte* input = turn.communicator().staging(0).reserve(bytes * blocks.inputs.size());
    std::byte* output = blocks.most == 1 && !blocks.inputs.empty()
                            ? input
                            : turn.communicator().staging(1).reserve(bytes * output_blocks);
    const auto floats = [&](std::byte* block, const Run& run) {
      return reinterpret_cast<float*>(block + run.in_range * growth);
    };

    for (std::byte* to = input; const int block : blocks.inputs) {
      if (widened) {
        payload.for_each_run(range, [&](const Run& run) {
          widen(dtype, run.leaf.input_at(block, run.in_leaf), floats(to, run),
                count_of(dtype, run.bytes));
        });
      } else {
        payload.read(block, range, to);
      }
      to += bytes;
    }
    function({input, output, bytes, widened ? Dtype::kFloat32 : dtype});
    for (std::byte* from = output; const int block : blocks.outputs) {
      if (widened) {
        payload.for_each_run(range, [&](const Run& run) {
          narrow(dtype, floats(from, run), run.leaf.output_at(block, run.in_leaf),
                 count_of(dtype, run.bytes));
        });
      } else {
        payload.write(block, range, from);
      }
      from += bytes;
    }
  }
}

template <class Float>
void divide(const Leaf& piece, int divisor) {
  for (Float& value :
       std::span(reinterpret_cast<Float*>(piece.output), piece.bytes / sizeof(Float))) {
    value /= static_cast<Float>(divisor);
  }
}

}  // namespace

void move_in_pieces(Turn& turn, const Payload& payload, const Blocks& blocks,
                    const PieceFunction& move) {
  in_pieces(turn, payload, blocks, Dtype::kUint8, move);
}

void reduce_in_pieces(Turn& turn, const Payload& payload, const Blocks& blocks, int divisor,
                      const PieceFunction& reduce) {
  const PieceFunction reduce_and_divide = [&](const Leaf& piece) {
    reduce(piece);
    if (divisor == 1) return;
    const bool single = piece.dtype == Dtype::kFloat32 || piece.dtype == Dtype::kComplex64;
    single ? divide<float>(piece, divisor) : divide<double>(piece, divisor);
  };
  std::bitset<kDtypes.size()> done;
  std::vector<Leaf> alike;
  for (const Leaf& first : payload.leaves()) {
    if (done[index_of(first.dtype)]) continue;
    done[index_of(first.dtype)] = true;
    alike.clear();
    std::copy_if(payload.leaves().begin(), payload.leaves().end(), std::back_inserter(alike),
                 [&](const Leaf& leaf) { return leaf.dtype == first.dtype; });
    in_pieces(turn, Payload(alike), blocks, first.dtype, reduce_and_divide);
  }
}

}  // namespace jaxmpi
