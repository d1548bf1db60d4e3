#include "base/buffer.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <new>
#include <span>

#include "base/bytes.h"
#include "base/pages.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kSmallestKept = 64UZ << 10U;
constexpr std::size_t kMostBytesKept = 64UZ << 20U;

struct Spares {
  std::mutex mutex;
  std::deque<std::span<std::byte>> blocks;  // the latest first
  std::size_t bytes = 0;
};

Spares& spares = *new Spares;  // never freed: threads may outlive static objects

// The kernel copies between processes twice as fast from huge pages. Small blocks get no alignment
// of ours, which would keep them out of the allocator's quick lists.
std::byte* allocate(std::size_t bytes) {
  if (bytes < kHugePage) return new std::byte[bytes];
  return new (std::align_val_t{kHugePage}) std::byte[bytes];
}

void release(std::span<std::byte> block) {
  if (block.size() < kHugePage) return delete[] block.data();
  operator delete[](block.data(), std::align_val_t{kHugePage});
}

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
  if (bytes >= kHugePage / 2) bytes = round_up(bytes, kHugePage);
  Block block(allocate(bytes), GiveBack{bytes});
  prepare_for_writing(block.get(), bytes);
  return block;
}

void Buffer::GiveBack::operator()(std::byte* data) const {
  if (capacity < kSmallestKept || capacity > kMostBytesKept) return release({data, capacity});
  const std::lock_guard lock(spares.mutex);
  spares.blocks.emplace_front(data, capacity);
  for (spares.bytes += capacity; spares.bytes > kMostBytesKept; spares.blocks.pop_back()) {
    spares.bytes -= spares.blocks.back().size();
    release(spares.blocks.back());
  }
}

}  // namespace jaxmpi
