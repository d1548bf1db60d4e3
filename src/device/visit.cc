#include "device/visit.h"

#include <atomic>
#include <list>
#include <mutex>

#include "base/bytes.h"
#include "device/cuda.h"
#include "device/shared_library.h"
#include "device/sycl/module.h"

namespace jaxmpi::device {

struct Visit::Kept {
  Kept(std::unique_ptr<Device> device, std::uintptr_t owner)
      : device(std::move(device)), owner(owner) {}

  std::unique_ptr<Device> device;
  std::uintptr_t owner;  // tells streams apart that have had the same address
  Memory pinned;
  std::size_t pinned_bytes = 0;
  std::atomic<bool> in_use = true;
};

namespace {

constexpr std::size_t kPinnedStep = 1UZ << 20U;

decltype(jaxmpi_sycl_hash)* sycl_hash = nullptr;
decltype(jaxmpi_sycl_open)* sycl_open = nullptr;

// Threads with communicators of their own may be on one stream at once, and each gets its own.
Visit::Kept& take(Platform platform, void* stream) {
  static std::mutex mutex;
  static auto& all = *new std::list<Visit::Kept>;

  const bool is_cuda = platform == Platform::kCuda;
  if (!is_cuda && sycl_open == nullptr) fail("the SYCL module is not loaded");
  const std::uintptr_t owner =
      is_cuda ? reinterpret_cast<std::uintptr_t>(cuda::context_of(stream)) : sycl_hash(stream);
  const std::lock_guard lock(mutex);
  for (Visit::Kept& kept : all) {
    const bool matches = kept.device->stream() == stream && kept.owner == owner;
    if (matches && !kept.in_use.exchange(true)) return kept;
  }
  return all.emplace_back(
      is_cuda ? cuda::open_stream(stream) : std::unique_ptr<Device>(sycl_open(stream)), owner);
}

}  // namespace

void load_sycl_module(const std::string& path) {
  const SharedLibrary module(path);
  sycl_hash = module.find<decltype(jaxmpi_sycl_hash)>("jaxmpi_sycl_hash");
  sycl_open = module.find<decltype(jaxmpi_sycl_open)>("jaxmpi_sycl_open");
}

Visit::Visit(Platform platform, void* stream) : kept_(take(platform, stream)) { device().enter(); }

Visit::~Visit() {
  device().leave();
  kept_.in_use = false;
}

Device& Visit::device() const { return *kept_.device; }

std::byte* Visit::pinned(std::size_t bytes) {
  if (bytes > kept_.pinned_bytes || !kept_.pinned) {
    device().finish();
    kept_.pinned.reset();
    // Pinning is slow, so leave room for calls that grow a little at a time.
    kept_.pinned_bytes = round_up(bytes + bytes / 8 + 1, kPinnedStep);
    kept_.pinned = allocate(device(), Side::kHost, kept_.pinned_bytes);
  }
  return kept_.pinned.get();
}

}  // namespace jaxmpi::device
