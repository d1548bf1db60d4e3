// Stands in for libcuda.so.1. Device memory faults when the host touches it, and queued work runs
// only when somebody waits for it, so a missing wait always shows. DOUBLES_GPUS counts the GPUs.
#include "cuda_double.h"

#include <fcntl.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "base/bytes.h"
#include "device/cuda_driver.h"
#include "device/kernels.h"

using namespace jaxmpi::cuda;
using namespace doubles;
using jaxmpi::device::Fold;
using jaxmpi::device::StridedCopy;

struct jaxmpi::cuda::OpaqueContext {
  int gpu;
};
struct jaxmpi::cuda::OpaqueStream {
  Context context;
  std::mutex mutex{};
  std::deque<std::function<void()>> pending{};
  std::size_t finished = 0;
};
// What other processes see of an event.
struct SharedEvent {
  std::atomic<std::uint64_t> recorded;
  std::atomic<std::uint64_t> reached;
  sem_t awaited;
};
struct jaxmpi::cuda::OpaqueEvent {
  std::atomic<Stream> stream = nullptr;
  std::atomic<std::size_t> position = 0;
  SharedEvent* shared = nullptr;
  int file = -1;  // of `shared`, unless it is another process's
};
struct jaxmpi::cuda::OpaqueModule {
  std::string ptx;
  int gpu;
};
struct jaxmpi::cuda::OpaqueKernel {
  bool is_copy;
  int gpu;
};

namespace {

constexpr int kInvalidValue = 1;
constexpr int kNotFound = 500;
constexpr int kNotSupported = 801;
constexpr int kGarbage = 0xa5;

struct Allocation {
  std::byte* reachable;
  std::size_t bytes;
  int file;  // -1 for another process's
};
struct Exported {
  pid_t process;
  int file;
  std::size_t bytes;
};

std::recursive_mutex mutex;
auto& on_device = *new std::map<const std::byte*, Allocation>;
auto& pinned = *new std::map<const std::byte*, Allocation>;
thread_local std::vector<Context> contexts;

std::byte* find_in(const decltype(pinned)& all, const void* address, std::size_t bytes) {
  const std::lock_guard lock(mutex);
  const auto* start = static_cast<const std::byte*>(address);
  auto found = all.upper_bound(start);
  if (found == all.begin()) return nullptr;
  const std::size_t offset = start - (--found)->first;
  return offset + bytes <= found->second.bytes ? found->second.reachable + offset : nullptr;
}

std::byte* pointer(Address address) { return reinterpret_cast<std::byte*>(address); }

// A copy from or to pageable memory would work, but would not be asynchronous.
std::byte* in_pinned(const void* address, std::size_t bytes) {
  std::byte* found = find_in(pinned, address, bytes);
  if (found == nullptr) abort_with("a copy uses host memory that is not pinned");
  return found;
}

Address map_twice(int file, std::size_t bytes, bool is_ours) {
  void* reachable = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  void* faulting = mmap(nullptr, bytes + 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (reachable == MAP_FAILED || faulting == MAP_FAILED) abort_with("mmap has failed");
  const std::lock_guard lock(mutex);
  on_device[static_cast<std::byte*>(faulting)] = {static_cast<std::byte*>(reachable), bytes,
                                                  is_ours ? file : -1};
  return reinterpret_cast<Address>(faulting);
}

int unmap(Address address, bool is_ours) {
  const std::lock_guard lock(mutex);
  const auto found = on_device.find(pointer(address));
  if (found == on_device.end() || (found->second.file >= 0) != is_ours) {
    abort_with("memory is released twice, or with the wrong function");
  }
  munmap(found->second.reachable, found->second.bytes);
  munmap(pointer(address), found->second.bytes + 4096);
  if (is_ours) close(found->second.file);
  on_device.erase(found);
  return 0;
}

void run_until(Stream stream, std::size_t position) {
  const std::lock_guard lock(stream->mutex);
  for (; stream->finished < position && !stream->pending.empty(); ++stream->finished) {
    stream->pending.front()();
    stream->pending.pop_front();
  }
}

int open_exported(const Exported& exported) {
  const std::string path =
      "/proc/" + std::to_string(exported.process) + "/fd/" + std::to_string(exported.file);
  return open(path.c_str(), O_RDWR);
}

int new_file(std::size_t bytes) {
  const int file = memfd_create("device", MFD_CLOEXEC);
  if (ftruncate(file, static_cast<off_t>(bytes)) != 0) abort_with("ftruncate has failed");
  return file;
}

SharedEvent* map_event(int file) {
  void* memory = mmap(nullptr, sizeof(SharedEvent), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) abort_with("mmap has failed");
  return static_cast<SharedEvent*>(memory);
}

// A thread of the event's own process runs the stream, when another process waits for that.
void share(OpaqueEvent& event) {
  event.file = new_file(sizeof(SharedEvent));
  event.shared = map_event(event.file);
  sem_init(&event.shared->awaited, 1, 0);
  std::thread([&event] {
    for (;;) {
      if (sem_wait(&event.shared->awaited) == 0) run_until(event.stream, event.position);
    }
  }).detach();
}

void await(SharedEvent& event, std::uint64_t record) {
  if (event.reached < record) sem_post(&event.awaited);
  while (event.reached < record) std::this_thread::yield();
}

// One word at a time, so that each address is checked.
void run(const StridedCopy& copy) {
  const auto shifted = [&](const std::byte* base, std::int64_t StridedCopy::Loop::* stride) {
    std::byte* result = nullptr;
    for (std::int64_t index = copy.first; index < copy.first + copy.count; ++index) {
      std::int64_t offset = 0;
      for (std::int64_t level = 0, rest = index; level < copy.loop_count; ++level) {
        offset += rest % copy.loops[level].count * (copy.loops[level].*stride);
        rest /= copy.loops[level].count;
      }
      if (reinterpret_cast<std::uintptr_t>(base + offset) % copy.word_bytes != 0) {
        abort_with("a kernel uses a misaligned address");
      }
      std::byte* found = behind(base + offset, copy.word_bytes) - offset;
      if (result != nullptr && found != result) abort_with("a kernel leaves its allocation");
      result = found;
    }
    return result;
  };
  StridedCopy reachable = copy;
  if (copy.from != nullptr) reachable.from = shifted(copy.from, &StridedCopy::Loop::from_stride);
  reachable.to = shifted(copy.to, &StridedCopy::Loop::to_stride);
  for (std::int64_t index = copy.count; index-- > 0;) copy_at(reachable, index);
}

void run(const Fold& fold) {
  const std::size_t element = size_of(fold.dtype);
  const std::size_t bytes = fold.count * element;
  const auto addresses = reinterpret_cast<std::uintptr_t>(fold.terms) | fold.term_stride |
                         reinterpret_cast<std::uintptr_t>(fold.output);
  if (addresses % element != 0) abort_with("a kernel uses a misaligned address");
  Fold reachable = fold;
  reachable.terms = behind(fold.terms, bytes);
  for (int term = 1; term < fold.term_count; ++term) {
    reachable.term_stride =
        (behind(fold.terms + term * fold.term_stride, bytes) - reachable.terms) / term;
  }
  reachable.output = behind(fold.output, bytes);
  for (std::int64_t index = fold.count; index-- > 0;) fold_any_at(reachable, index);
}

template <class Parameter>
int launch(void* parameter, std::int64_t threads, Stream stream) {
  const auto copied = *static_cast<Parameter*>(parameter);
  if (threads < copied.count || threads == 0) abort_with("a launch has too few threads");
  if (!is_told_to_fail("kernels")) enqueue(stream, [copied] { run(copied); });
  return 0;
}

}  // namespace

void doubles::abort_with(const std::string& what) {
  std::fprintf(stderr, "test double: %s\n", what.c_str());
  std::abort();
}

bool doubles::is_told_to_fail(const char* function) {
  const char* failing = std::getenv("DOUBLES_FAILING");
  return failing != nullptr && std::strstr(failing, function) != nullptr;
}

bool doubles::is_on_device(const void* address) {
  return find_in(on_device, address, 1) != nullptr;
}

std::byte* doubles::behind(const void* address, std::size_t bytes) {
  std::byte* found = find_in(on_device, address, bytes);
  if (found == nullptr) abort_with("a range is not within one allocation on the device");
  return found;
}

int doubles::current_gpu() {
  if (contexts.empty()) abort_with("no context is current");
  return contexts.back()->gpu;
}

void doubles::enqueue(void* stream, std::function<void()> work) {
  auto* queue = static_cast<Stream>(stream);
  if (queue == nullptr) abort_with("work is queued outside XLA's stream");
  if (queue->context->gpu != current_gpu()) abort_with("a stream is used in another context");
  const std::lock_guard lock(queue->mutex);
  queue->pending.push_back(std::move(work));
}

extern "C" {

int cuInit(unsigned flags) { return flags == 0 ? 0 : kInvalidValue; }

int cuGetErrorString(int code, const char** text) {
  *text = code == kNotSupported ? "operation not supported" : nullptr;
  return *text == nullptr ? kInvalidValue : 0;
}

int cuDeviceGetCount(int* count) {
  *count = std::stoi(std::getenv("DOUBLES_GPUS"));
  return 0;
}

int cuDeviceGetUuid_v2(Uuid* uuid, int gpu) {
  *uuid = {'G', 'P', 'U', static_cast<char>(gpu)};
  return 0;
}

int cuDevicePrimaryCtxRetain(Context* context, int gpu) {
  *context = new OpaqueContext{gpu};
  return 0;
}

int cuCtxPushCurrent_v2(Context context) {
  contexts.push_back(context);
  return 0;
}

int cuCtxPopCurrent_v2(Context* context) {
  current_gpu();
  *context = contexts.back();
  contexts.pop_back();
  return 0;
}

int cuCtxGetDevice(int* gpu) {
  *gpu = current_gpu();
  return 0;
}

int cuStreamCreate(Stream* stream, unsigned /*flags*/) {
  current_gpu();
  *stream = new OpaqueStream{contexts.back()};
  return 0;
}

int cuStreamGetCtx(Stream stream, Context* context) {
  *context = stream->context;
  return 0;
}

int cuStreamSynchronize(Stream stream) {
  run_until(stream, SIZE_MAX);
  return 0;
}

int cuEventCreate(Event* event, unsigned flags) {
  current_gpu();
  *event = new OpaqueEvent;
  if (flags == (kEventWithoutTiming | kEventForOtherProcesses)) share(**event);
  return 0;
}

int cuEventRecord(Event event, Stream stream) {
  if (SharedEvent* shared = event->shared) {
    enqueue(stream, [shared, record = ++shared->recorded] { shared->reached = record; });
  }
  const std::lock_guard lock(stream->mutex);
  event->stream = stream;
  event->position = stream->finished + stream->pending.size();
  return 0;
}

int cuStreamWaitEvent(Stream stream, Event event, unsigned /*flags*/) {
  SharedEvent* shared = event->shared;
  if (shared == nullptr) return kNotSupported;
  enqueue(stream, [shared, record = shared->recorded.load()] { await(*shared, record); });
  return 0;
}

int cuEventDestroy_v2(Event event) {
  if (event->file >= 0) abort_with("an event is destroyed that another process may have open");
  delete event;
  return 0;
}

int cuIpcGetEventHandle(IpcHandle* handle, Event event) {
  if (is_told_to_fail(__func__)) return kNotSupported;
  if (event->file < 0) return kInvalidValue;
  const Exported exported{getpid(), event->file, sizeof(SharedEvent)};
  std::memcpy(handle, &exported, sizeof exported);
  return 0;
}

int cuIpcOpenEventHandle(Event* event, IpcHandle handle) {
  current_gpu();
  const auto exported = jaxmpi::read_as<Exported>(reinterpret_cast<std::byte*>(&handle));
  if (exported.process == getpid()) return kInvalidValue;
  const int file = open_exported(exported);
  *event = new OpaqueEvent{.shared = map_event(file)};
  return close(file);
}

int cuEventSynchronize(Event event) {
  if (event->shared != nullptr) await(*event->shared, event->shared->recorded);
  if (event->stream != nullptr) run_until(event->stream, event->position);
  return 0;
}

int cuMemAlloc_v2(Address* address, std::size_t bytes) {
  current_gpu();
  if (bytes == 0) return kInvalidValue;
  *address = map_twice(new_file(bytes), bytes, true);
  std::memset(behind(pointer(*address), bytes), kGarbage, std::min<std::size_t>(bytes, 1 << 20));
  return 0;
}

int cuMemFree_v2(Address address) {
  current_gpu();
  return unmap(address, true);
}

int cuMemHostAlloc(void** memory, std::size_t bytes, unsigned /*flags*/) {
  current_gpu();
  if (bytes == 0) return kInvalidValue;
  *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  auto* start = static_cast<std::byte*>(*memory);
  const std::lock_guard lock(mutex);
  pinned[start] = {start, bytes, -1};
  return 0;
}

int cuMemFreeHost(void* memory) {
  const std::lock_guard lock(mutex);
  munmap(memory, pinned.at(static_cast<std::byte*>(memory)).bytes);
  pinned.erase(static_cast<std::byte*>(memory));
  return 0;
}

int cuMemcpyDtoHAsync_v2(void* to, Address from, std::size_t bytes, Stream stream) {
  enqueue(stream, [=] { std::memcpy(in_pinned(to, bytes), behind(pointer(from), bytes), bytes); });
  return 0;
}

int cuMemcpyHtoDAsync_v2(Address to, const void* from, std::size_t bytes, Stream stream) {
  enqueue(stream, [=] { std::memcpy(behind(pointer(to), bytes), in_pinned(from, bytes), bytes); });
  return 0;
}

int cuMemcpyDtoDAsync_v2(Address to, Address from, std::size_t bytes, Stream stream) {
  if (to < from + bytes && from < to + bytes) abort_with("a copy overlaps itself");
  enqueue(stream,
          [=] { std::memcpy(behind(pointer(to), bytes), behind(pointer(from), bytes), bytes); });
  return 0;
}

int cuModuleLoadData(Module* module, const void* image) {
  if (is_told_to_fail(__func__)) return kNotSupported;
  *module = new OpaqueModule{static_cast<const char*>(image), current_gpu()};
  return 0;
}

// What runs is the kernels' source, built for the host. The PTX must take the same parameter.
int cuModuleGetFunction(Kernel* kernel, Module module, const char* name) {
  const bool is_copy = std::string(name) == "jaxmpi_copy";
  const std::string parameter =
      name + ("_param_0[" + std::to_string(is_copy ? sizeof(StridedCopy) : sizeof(Fold))) + "]";
  if (module->ptx.find(parameter) == std::string::npos) return kNotFound;
  *kernel = new OpaqueKernel{is_copy, module->gpu};
  return 0;
}

int cuLaunchKernel(Kernel kernel, unsigned blocks, unsigned rows, unsigned layers, unsigned threads,
                   unsigned height, unsigned depth, unsigned /*shared*/, Stream stream,
                   void** parameters, void** extra) {
  if (rows * layers * height * depth != 1 || threads > 1024 || extra != nullptr ||
      kernel->gpu != current_gpu()) {
    return kInvalidValue;
  }
  return (kernel->is_copy ? launch<StridedCopy>
                          : launch<Fold>)(parameters[0], std::int64_t{blocks} * threads, stream);
}

int cuIpcGetMemHandle(IpcHandle* handle, Address address) {
  const std::lock_guard lock(mutex);
  const Allocation& allocation = on_device.at(pointer(address));
  const Exported exported{getpid(), allocation.file, allocation.bytes};
  std::memcpy(handle, &exported, sizeof exported);
  return 0;
}

int cuIpcOpenMemHandle_v2(Address* address, IpcHandle handle, unsigned flags) {
  current_gpu();
  if (is_told_to_fail(__func__)) return kNotSupported;
  const auto exported = jaxmpi::read_as<Exported>(reinterpret_cast<std::byte*>(&handle));
  if (flags != kEnablePeerAccess || exported.process == getpid()) return kInvalidValue;
  const int file = open_exported(exported);
  *address = map_twice(file, exported.bytes, false);
  return close(file);
}

int cuIpcCloseMemHandle(Address address) {
  current_gpu();
  return unmap(address, false);
}
}
