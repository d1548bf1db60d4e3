#include "device/launches.h"

#include <bit>

#include "base/error.h"
#include "kernels/reduce.h"

namespace jaxmpi::device {
namespace {

// `loops` has the slowest first, and each of its steps is `run` contiguous bytes.
void launch_copy(Device& device, const std::byte* from, std::byte* to,
                 std::span<const BoxCopy::Loop> loops, std::size_t run, std::size_t begin,
                 std::size_t end) {
  if (begin == end) return;
  if (std::ssize(loops) >= StridedCopy::kMostLoops) fail("the array has too many axes");
  std::uintptr_t bits = sizeof(WideWord) | run | begin | end |
                        reinterpret_cast<std::uintptr_t>(from) |
                        reinterpret_cast<std::uintptr_t>(to);
  for (const BoxCopy::Loop& loop : loops) bits |= loop.from_stride | loop.to_stride;
  const int word = 1 << std::countr_zero(bits);

  const auto words = [word](std::size_t bytes) { return static_cast<std::int64_t>(bytes / word); };
  StridedCopy copy{from, to, words(begin), words(end - begin), word, 0, {}};
  copy.loops[copy.loop_count++] = {words(run), word, word};
  for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
    if (loop->count == 1) continue;
    copy.loops[copy.loop_count++] = {loop->count, loop->from_stride, loop->to_stride};
  }
  device.launch(copy);
}

}  // namespace

void copy_range(Device& device, const BoxCopy& copy, const std::byte* from,
                std::ptrdiff_t from_shift, std::byte* to, std::ptrdiff_t to_shift,
                std::size_t begin, std::size_t end) {
  if (from != nullptr) from += copy.from_offset() + from_shift;
  launch_copy(device, from, to + (copy.to_offset() + to_shift), copy.loops(), copy.run_bytes(),
              begin, end);
}

void copy_rows(Device& device, Rows<const std::byte> from, Rows<std::byte> to, int count,
               std::size_t row_bytes) {
  if (count == 1 && from.first != nullptr) return device.copy(to.first, from.first, row_bytes);
  const BoxCopy::Loop rows{count, from.stride, to.stride};
  launch_copy(device, from.first, to.first, {&rows, 1}, row_bytes, 0, count * row_bytes);
}

bool can_fold(Dtype dtype, Reduction reduction) {
  return reduce_kernel(dtype, reduction, best_instruction_set()) != nullptr &&
         (part_of(dtype) == dtype || reduction == Reduction::kSum);
}

void fold(Device& device, Rows<const std::byte> terms, int count, std::byte* output,
          std::size_t bytes, Dtype dtype, Reduction reduction, int divisor) {
  const Dtype part = part_of(dtype);
  device.launch(Fold{terms.first, terms.stride, output,
                     static_cast<std::int64_t>(count_of(part, bytes)), count, divisor, part,
                     reduction});
}

}  // namespace jaxmpi::device
