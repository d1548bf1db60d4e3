// All that the operations need of an accelerator. A platform is one implementation of this.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "device/kernels.h"

namespace jaxmpi::device {

enum class Platform : std::uint8_t { kCuda, kSycl };
enum class Side : std::uint8_t { kHost, kDevice };  // memory on the host is pinned

// One stream of one device. Copies and kernels are queued on it, and run later, in order.
class Device {
 public:
  using Mark = std::uint64_t;
  using Identity = std::array<char, 16>;  // the same in all processes, or zeros if there is none

  virtual ~Device() = default;

  virtual Platform platform() const = 0;
  virtual Identity identity() const = 0;
  virtual void* stream() const = 0;
  // Whether memory that the one has allocated serves the other too.
  virtual bool shares_memory_with(const Device& other) const = 0;

  // A thread queues work, and calls other libraries on this device, only between these two.
  virtual void enter() {}
  virtual void leave() noexcept {}

  virtual std::byte* allocate(Side side, std::size_t bytes) = 0;
  // No queued work may still use it. Any thread may call this at any time.
  virtual void release(Side side, std::byte* memory) noexcept = 0;

  // Each of these does nothing when there is nothing to do.
  virtual void to_host(std::byte* to, const std::byte* from, std::size_t bytes) = 0;
  virtual void to_device(std::byte* to, const std::byte* from, std::size_t bytes) = 0;
  virtual void copy(std::byte* to, const std::byte* from, std::size_t bytes) = 0;
  virtual void launch(const StridedCopy& copy) = 0;
  virtual void launch(const Fold& fold) = 0;

  // The end of the work so far. A wait for an old mark may also wait for later work.
  virtual Mark mark() = 0;
  virtual void wait_for(Mark mark) = 0;
  void finish() { wait_for(mark()); }
};

struct Release {
  Device* device = nullptr;
  Side side = Side::kDevice;

  void operator()(std::byte* memory) const { device->release(side, memory); }
};
using Memory = std::unique_ptr<std::byte, Release>;

inline Memory allocate(Device& device, Side side, std::size_t bytes) {
  return {device.allocate(side, bytes), {&device, side}};
}

}  // namespace jaxmpi::device
