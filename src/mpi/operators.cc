#include "mpi/operators.h"

#include <mutex>
#include <utility>

namespace jaxmpi::mpi {
namespace {

constexpr std::size_t kOperatorCount = index_of(Dtype::kFloat16) * kReductionCount;

// MPI passes an operator no context, so each pair of dtype and reduction needs its own function.
template <std::size_t kIndex>
void apply_kernel(void* input, void* accumulator, int* count, void* /*datatype*/) {
  auto* output = static_cast<std::byte*>(accumulator);
  const std::array<const std::byte*, 2> inputs{static_cast<std::byte*>(input), output};
  reduce_kernel(static_cast<Dtype>(kIndex / kReductionCount),
                static_cast<Reduction>(kIndex % kReductionCount))(inputs, output, *count, 1);
}

constexpr auto kFunctions = []<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
  return std::array{&apply_kernel<kIndex>...};
}(std::make_index_sequence<kOperatorCount>());

Handle create_operator(Library::UserFunction function) {
  constexpr int kCommutative = 1;
  std::intptr_t pointer = 0;
  std::int32_t integer = 0;
  const bool is_pointer = library().abi.pointer_handles;
  library().op_create(function, kCommutative, is_pointer ? static_cast<void*>(&pointer) : &integer);
  return {is_pointer ? pointer : integer};
}

}  // namespace

Handle operator_for(Dtype dtype, Reduction reduction) {
  // Networks can offload MPI's own sum. Its other operators lose NaNs, and some builds saturate
  // sums of short integers.
  if (reduction == Reduction::kSum && size_of(dtype) >= 4) return library().abi.sum;

  reduce_kernel(dtype, reduction);  // refuse here: an exception must not pass through MPI
  static std::array<std::once_flag, kOperatorCount> created;
  static std::array<Handle, kOperatorCount> operators;
  const std::size_t index = index_of(dtype) * kReductionCount + std::to_underlying(reduction);
  std::call_once(created.at(index), [&] { operators[index] = create_operator(kFunctions[index]); });
  return operators[index];
}

}  // namespace jaxmpi::mpi
