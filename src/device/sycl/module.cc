// Intel's GPUs, and any other SYCL device. A SYCL compiler builds this into a module of its own.
#include "device/sycl/module.h"

#include <mutex>
#include <sycl/sycl.hpp>

#include "base/bytes.h"
#include "base/error.h"

namespace jaxmpi::device {
namespace {

constexpr std::size_t kEvents = 64;
constexpr std::int64_t kMostItems = std::int64_t{1} << 30;  // a range must fit in an int

class SyclDevice final : public Device {
 public:
  explicit SyclDevice(sycl::queue* queue) : stream_(queue), queue_(*queue) {
    if (!queue_.is_in_order()) fail("the plugin's SYCL queue does not run its work in order");
  }

  Platform platform() const override { return Platform::kSycl; }
  Identity identity() const override { return {}; }
  void* stream() const override { return stream_; }

  bool shares_memory_with(const Device& other) const override {
    if (other.platform() != platform()) return false;
    const sycl::queue& theirs = static_cast<const SyclDevice&>(other).queue_;
    return theirs.get_context() == queue_.get_context() &&
           theirs.get_device() == queue_.get_device();
  }

  std::byte* allocate(Side side, std::size_t bytes) override {
    const auto kind = side == Side::kHost ? sycl::usm::alloc::host : sycl::usm::alloc::device;
    void* memory = sycl::aligned_alloc(kCacheLine, bytes, queue_, kind);
    if (memory == nullptr) fail("SYCL could not allocate ", bytes, " bytes");
    return static_cast<std::byte*>(memory);
  }
  void release(Side /*side*/, std::byte* memory) noexcept override { sycl::free(memory, queue_); }

  void to_host(std::byte* to, const std::byte* from, std::size_t bytes) override {
    copy(to, from, bytes);
  }
  void to_device(std::byte* to, const std::byte* from, std::size_t bytes) override {
    copy(to, from, bytes);
  }
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override {
    if (bytes > 0) queue_.memcpy(to, from, bytes);
  }

  void launch(const StridedCopy& copy) override {
    for_each(copy.count, [copy](std::int64_t index) { copy_at(copy, index); });
  }
  // A kernel for each dtype, so that a device without float64 can run the others.
  void launch(const Fold& fold) override {
    elements::visit(fold.dtype, [&]<class Element>(Element) {
      for_each(fold.count, [fold](std::int64_t index) { fold_at<Element>(fold, index); });
    });
  }

  Mark mark() override {
    const std::lock_guard lock(mutex_);
    events_[marks_ % kEvents] = queue_.ext_oneapi_submit_barrier();
    return marks_++;
  }
  void wait_for(Mark mark) override {
    std::unique_lock lock(mutex_);
    sycl::event event = events_[mark % kEvents];
    lock.unlock();
    event.wait_and_throw();
  }

 private:
  template <class Work>
  void for_each(std::int64_t count, Work work) {
    for (std::int64_t first = 0; first < count; first += kMostItems) {
      queue_.parallel_for(sycl::range<1>(std::min(kMostItems, count - first)),
                          [=](sycl::id<1> item) { work(first + item[0]); });
    }
  }

  void* stream_;
  sycl::queue queue_;
  std::mutex mutex_;  // a communicator's next call may wait for a mark from another thread
  std::array<sycl::event, kEvents> events_;
  Mark marks_ = 0;
};

}  // namespace
}  // namespace jaxmpi::device

std::size_t jaxmpi_sycl_hash(void* queue) {
  return std::hash<sycl::queue>()(*static_cast<sycl::queue*>(queue));
}

jaxmpi::device::Device* jaxmpi_sycl_open(void* queue) {
  return new jaxmpi::device::SyclDevice(static_cast<sycl::queue*>(queue));
}
