// Uninitialised memory that grows on demand, and forgets its contents when it does.
#pragma once

#include <cstddef>
#include <memory>

namespace jaxmpi {

class Buffer {
 public:
  std::byte* reserve(std::size_t bytes) {
    if (!data_ || bytes > data_.get_deleter().capacity) data_ = take(bytes);
    return data_.get();
  }
  std::byte* data() const { return data_.get(); }

 private:
  // Large blocks are kept for reuse: the page faults of a fresh one cost more than filling it.
  struct GiveBack {
    std::size_t capacity;
    void operator()(std::byte* data) const;
  };
  using Block = std::unique_ptr<std::byte, GiveBack>;

  static Block take(std::size_t bytes);

  Block data_{nullptr, GiveBack{0}};
};

}  // namespace jaxmpi
