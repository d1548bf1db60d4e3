// Shared memory in which a non-blocking send leaves its message for a rank of the same node.
//
// The receiver copies it out when it knows where to, so it is copied twice in all, and neither
// rank waits for the other. Each process has one spool. It is no part of MPI's window, as it must
// take no memory until it is used, and none from /dev/shm.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace jaxmpi::spool {

inline constexpr std::size_t kBytes = 64UZ << 20U;
inline constexpr std::size_t kMostBlocks = 256;

// What another process needs to open a spool.
struct Name {
  std::int64_t process;
  int file;
  std::uint64_t number;  // random, since in containers `process` may mean another
};

Name our_name();

// Where that spool lies in this process from now on, or null if the system does not allow it.
std::byte* open(const Name& name);

// A hold on a part of a spool. Its owner uses that again once all holds have ended.
class Block {
 public:
  using Place = std::uint64_t;

  Block() = default;
  // In our own spool. Empty if that is full.
  static Block allocate(std::size_t bytes);

  // Adds a hold, for a rank that will `take_over` with the result.
  Place share() const;
  static Block take_over(std::byte* spool, Place place);

  explicit operator bool() const { return head_ != nullptr; }
  std::byte* data() const { return reinterpret_cast<std::byte*>(head_.get() + 1); }

 private:
  struct alignas(128) Head {
    std::atomic<std::uint32_t> holds;
  };
  struct LetGo {
    void operator()(Head* head) const { head->holds.fetch_sub(1, std::memory_order_release); }
  };

  std::unique_ptr<Head, LetGo> head_;
};

}  // namespace jaxmpi::spool
