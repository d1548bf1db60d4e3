// Room for the leaves of one call.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "bindings/handler.h"
#include "transport/payload.h"

namespace jaxmpi::bindings {

// Most calls have one array, and an allocation would be a tenth of their cost.
class Leaves {
 public:
  explicit Leaves(std::size_t count) : many_(count > 1 ? count : 0), count_(count) {}

  Leaf& operator[](std::size_t index) { return all()[index]; }
  std::span<Leaf> all() { return {count_ > 1 ? many_.data() : &one_, count_}; }

 private:
  Leaf one_;
  std::vector<Leaf> many_;
  std::size_t count_;
};

// The first `count` operands, with no outputs.
inline Leaves leaves_to_read(const Call& call, std::size_t count) {
  Leaves leaves(count);
  for (std::size_t index = 0; index < count; ++index) {
    const Array input = call.operand(index);
    leaves[index] = {input.data, nullptr, input.bytes, input.dtype};
  }
  return leaves;
}

// The first `count` results, with no inputs.
inline Leaves leaves_to_write(const Call& call, std::size_t count) {
  Leaves leaves(count);
  for (std::size_t index = 0; index < count; ++index) {
    const Array output = call.result(index);
    leaves[index] = {nullptr, output.data, output.bytes, output.dtype};
    prepare_for_writing(output);
  }
  return leaves;
}

}  // namespace jaxmpi::bindings
