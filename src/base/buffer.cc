#include "base/buffer.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <span>

namespace jaxmpi {
namespace {

constexpr std::size_t kSmallestKept = std::size_t{64} << 10U;
constexpr std::size_t kMostBytesKept = std::size_t{64} << 20U;

struct Spares {
  std::mutex mutex;
  std::deque<std::span<std::byte>> blocks;  // the latest first
  std::size_t bytes = 0;
};

Spares& spares = *new Spares;  // never freed: threads may outlive static objects

}  // namespace

Buffer::Block Buffer::take(std::size_t bytes) {
  if (bytes >= kSmallestKept) {
    const std::lock_guard lock(spares.mutex);
    const auto spare = std::ranges::find_if(spares.blocks, [&](std::span<std::byte> block) {
      return bytes <= block.size() && block.size() <= 2 * bytes;
    });
    if (spare != spares.blocks.end()) {
      Block block(spare->data(), GiveBack{spare->size()});
      spares.bytes -= spare->size();
      spares.blocks.erase(spare);
      return block;
    }
  }
  return {new std::byte[bytes], GiveBack{bytes}};
}

void Buffer::GiveBack::operator()(std::byte* data) const {
  if (capacity < kSmallestKept || capacity > kMostBytesKept) return delete[] data;
  const std::lock_guard lock(spares.mutex);
  spares.blocks.emplace_front(data, capacity);
  for (spares.bytes += capacity; spares.bytes > kMostBytesKept; spares.blocks.pop_back()) {
    spares.bytes -= spares.blocks.back().size();
    delete[] spares.blocks.back().data();
  }
}

}  // namespace jaxmpi
