#include "device/cuda.h"

#include <map>
#include <mutex>
#include <vector>

#include "base/bytes.h"
#include "device/cuda_driver.h"

namespace jaxmpi::cuda {
namespace {

using device::Side;

constexpr unsigned kThreadsInBlock = 256;
constexpr std::size_t kEvents = 64;

const char* const kPtx =
#include "device/ptx/kernels.inc"
    ;

struct Kernels {
  Kernel copy = nullptr;
  Kernel fold = nullptr;
};

// Of the current context, which is `context`.
Kernels kernels_of(Context context) {
  static std::mutex mutex;
  static auto& loaded = *new std::map<Context, Kernels>;
  const std::lock_guard lock(mutex);
  if (!loaded.contains(context)) {
    Module module = nullptr;
    Kernels kernels;
    driver().load_module(&module, kPtx);
    driver().find_kernel(&kernels.copy, module, "jaxmpi_copy");
    driver().find_kernel(&kernels.fold, module, "jaxmpi_fold");
    loaded[context] = kernels;
  }
  return loaded[context];
}

class CudaDevice final : public device::Device {
 public:
  explicit CudaDevice(Stream stream) : stream_(stream) {
    driver_.stream_context(stream, &context_);
  }

  device::Platform platform() const override { return device::Platform::kCuda; }
  void* stream() const override { return stream_; }

  Identity identity() const override {
    int number = 0;
    Uuid uuid{};
    driver_.current_device(&number);
    driver_.device_uuid(&uuid, number);
    return uuid;
  }

  bool shares_memory_with(const Device& other) const override {
    return other.platform() == platform() &&
           static_cast<const CudaDevice&>(other).context_ == context_;
  }

  void enter() override { driver_.push_context(context_); }
  void leave() noexcept override {
    Context left = nullptr;
    driver_.pop_context.unchecked(&left);
  }

  std::byte* allocate(Side side, std::size_t bytes) override {
    if (side == Side::kHost) {
      void* memory = nullptr;
      driver_.allocate_pinned(&memory, bytes, kPinnedForAllContexts);
      return static_cast<std::byte*>(memory);
    }
    Address address = 0;
    driver_.allocate(&address, bytes);
    return reinterpret_cast<std::byte*>(address);
  }

  void release(Side side, std::byte* memory) noexcept override {
    if (driver_.push_context.unchecked(context_) != 0) return;  // it went with its context
    side == Side::kHost ? driver_.free_pinned.unchecked(memory)
                        : driver_.free.unchecked(address_of(memory));
    leave();
  }

  void to_host(std::byte* to, const std::byte* from, std::size_t bytes) override {
    if (bytes > 0) driver_.to_host(to, address_of(from), bytes, stream_);
  }
  void to_device(std::byte* to, const std::byte* from, std::size_t bytes) override {
    if (bytes > 0) driver_.to_device(address_of(to), from, bytes, stream_);
  }
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override {
    if (bytes > 0) driver_.copy(address_of(to), address_of(from), bytes, stream_);
  }

  void launch(const device::StridedCopy& copy) override { launch(&Kernels::copy, copy); }
  void launch(const device::Fold& fold) override { launch(&Kernels::fold, fold); }

  Mark mark() override {
    Event& event = events_[marks_ % kEvents];
    if (event == nullptr) driver_.create_event(&event, kEventWithoutTiming);
    driver_.record_event(event, stream_);
    return marks_++;
  }
  void wait_for(Mark mark) override { driver_.wait_for_event(events_[mark % kEvents]); }

 private:
  // The driver has copied the parameter by the time it returns.
  template <class Parameter>
  void launch(Kernel Kernels::* kernel, Parameter parameter) {
    if (parameter.count == 0) return;
    if (kernels_.copy == nullptr) kernels_ = kernels_of(context_);
    void* address = &parameter;
    driver_.launch(kernels_.*kernel, divide_up(parameter.count, kThreadsInBlock), 1, 1,
                   kThreadsInBlock, 1, 1, 0, stream_, &address, nullptr);
  }

  const Driver& driver_ = driver();
  Stream stream_;
  Context context_ = nullptr;
  Kernels kernels_;
  std::array<Event, kEvents> events_{};
  Mark marks_ = 0;
};

}  // namespace

const Driver& driver() {
  static const Driver& loaded = *new Driver;  // never freed: XLA's threads may outlive statics
  return loaded;
}

std::string Driver::explain(int code) {
  const char* text = nullptr;
  driver().error_string.unchecked(code, &text);
  return text != nullptr ? text : "CUDA error " + std::to_string(code);
}

int device_count() {
  int count = 0;
  driver().init(0);
  driver().device_count(&count);
  return count;
}

const void* context_of(void* stream) {
  Context context = nullptr;
  driver().stream_context(static_cast<Stream>(stream), &context);
  return context;
}

std::unique_ptr<device::Device> open_stream(void* stream) {
  return std::make_unique<CudaDevice>(static_cast<Stream>(stream));
}

}  // namespace jaxmpi::cuda
