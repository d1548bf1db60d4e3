// Room for the leaves of one call.
#pragma once

#include <array>
#include <span>
#include <vector>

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

}  // namespace jaxmpi::bindings
