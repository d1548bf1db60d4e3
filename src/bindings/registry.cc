#include "bindings/registry.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "base/error.h"

namespace jaxmpi::bindings {
namespace {

struct Registry {
  std::mutex mutex;
  std::unordered_map<std::int64_t, std::shared_ptr<Communicator>> communicators;
  std::unordered_map<std::int64_t, std::function<void()>> openers;
  std::unordered_map<std::int64_t, const void*> user_operators;
};

Registry& registry = *new Registry;  // never freed: XLA's threads may outlive static objects

// The caller runs or drops it without the lock, since either may wait for Python's.
std::function<void()> take_opener(std::int64_t name) {
  const std::lock_guard lock(registry.mutex);
  auto entry = registry.openers.extract(name);
  return entry ? std::move(entry.mapped()) : nullptr;
}

std::shared_ptr<Communicator> look_up(std::int64_t name) {
  if (const std::function<void()> open = take_opener(name)) open();
  const std::lock_guard lock(registry.mutex);
  const auto found = registry.communicators.find(name);
  if (found == registry.communicators.end()) {
    fail(
        "the communicator has been freed, or this program was compiled for a job with other ranks");
  }
  return found->second;
}

}  // namespace

void add_communicator(std::int64_t name, std::shared_ptr<Communicator> communicator) {
  const std::lock_guard lock(registry.mutex);
  registry.communicators[name] = std::move(communicator);
}

void open_on_first_use(std::int64_t name, std::function<void()> open) {
  const std::lock_guard lock(registry.mutex);
  registry.openers[name] = std::move(open);
}

void close_communicator(std::int64_t name, bool at_exit) {
  if (take_opener(name)) return;
  look_up(name)->close(at_exit);
  const std::lock_guard lock(registry.mutex);
  registry.communicators.erase(name);
}

Communicator& find_communicator(std::int64_t name) {
  // Names are never reused and a closed communicator refuses calls, so this cannot go stale.
  thread_local std::array<std::pair<std::int64_t, std::shared_ptr<Communicator>>, 4> recent;
  for (const auto& [recent_name, communicator] : recent) {
    if (recent_name == name && communicator) return *communicator;
  }
  std::shared_ptr<Communicator> found = look_up(name);
  std::shift_right(recent.begin(), recent.end(), 1);
  recent.front() = {name, std::move(found)};
  return *recent.front().second;
}

void add_user_operator(std::int64_t name, const void* handle) {
  const std::lock_guard lock(registry.mutex);
  registry.user_operators[name] = handle;
}

mpi::Handle find_user_operator(std::int64_t name) {
  const std::lock_guard lock(registry.mutex);
  const auto found = registry.user_operators.find(name);
  if (found == registry.user_operators.end()) {
    fail("this program was compiled with a user-defined MPI.Op that this job has not used");
  }
  if (mpi::library().abi.pointer_handles)
    return {*static_cast<const std::intptr_t*>(found->second)};
  return {*static_cast<const std::int32_t*>(found->second)};
}

}  // namespace jaxmpi::bindings
