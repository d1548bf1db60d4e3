#include "fft/view.h"

#include <algorithm>
#include <numeric>

#include "kernels/instruction_set.h"

namespace jaxmpi::fft {
namespace {

template <class T>
void multiply_run(T* numbers, Index count, T even, T odd) {
  for (Index pair = 0; pair < count / 2; ++pair) {
    numbers[2 * pair] *= even;
    numbers[2 * pair + 1] *= odd;
  }
  if (count % 2 != 0) numbers[count - 1] *= even;
}

template <class T>
void multiply_rows(std::byte* array, const Rows& rows, T real, T imag) {
  static const auto kernel = compiled_for<multiply_run<T>>(streaming_instruction_set());
  for (Index row = 0; row < rows.count; ++row) {
    kernel(reinterpret_cast<T*>(array + rows.offset + row * rows.stride), rows.bytes / sizeof(T),
           real, imag);
  }
}

}  // namespace

View View::row_major(Memory memory, Index offset, std::span<const Index> shape, Index cell_bytes) {
  Indices strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), cell_bytes,
                      std::multiplies<>());
  return {memory, offset, strides, cell_bytes};
}

View View::from(std::span<const Index> start) const {
  return {memory, std::inner_product(start.begin(), start.end(), strides.begin(), offset), strides,
          cell_bytes};
}

StridedBox View::box(std::span<const Index> shape) const {
  StridedBox box{offset, {}, static_cast<std::size_t>(cell_bytes)};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    box.extents.push_back({shape[axis], strides[axis]});
  }
  return box;
}

std::vector<Rows> View::rows(std::span<const Index> shape) const {
  if (product(shape) == 0) return {};
  std::vector<Extent> extents = box(shape).extents;
  std::erase_if(extents, [](const Extent& extent) { return extent.count == 1; });
  std::ranges::sort(extents, {}, &Extent::stride);
  std::vector<Rows> all{{memory, offset, cell_bytes, 1, 0}};
  for (const auto [count, stride] : extents) {
    Rows& first = all.front();
    if (first.count == 1 && stride == first.bytes) {
      first.bytes *= count;
    } else if (all.size() == 1 && (first.count == 1 || stride == first.count * first.stride)) {
      first.stride = first.count == 1 ? stride : first.stride;
      first.count *= count;
    } else {
      for (std::size_t index = 0, more = all.size() * (count - 1); index < more; ++index) {
        all.emplace_back(Rows(all[index])).offset += stride;
      }
    }
  }
  return all;
}

void multiply(std::byte* array, std::span<const Rows> rows, bool is_double, double real,
              double imag) {
  for (const Rows& some : rows) {
    is_double ? multiply_rows<double>(array, some, real, imag)
              : multiply_rows<float>(array, some, real, imag);
  }
}

}  // namespace jaxmpi::fft
