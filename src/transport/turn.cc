#include "transport/turn.h"

#include <algorithm>
#include <thread>

#include "base/error.h"
#include "base/hash.h"

namespace jaxmpi {
namespace {

using std::chrono_literals::operator""ms;

constexpr std::uint64_t kSpins = 2000;
constexpr std::uint64_t kYieldsPerCheck = 8;
constexpr auto kYieldTime = 50ms;
constexpr auto kLongestSleep = 1ms;

}  // namespace

Turn::Turn(Communicator& communicator)
    : communicator_(communicator),
      node_local_(settings.node_local.load(std::memory_order_relaxed)),
      // Where ranks share cores, the one that we wait for may need ours.
      spins_(communicator.crowded() ? 0 : kSpins) {
  if (communicator.in_use_.exchange(true, std::memory_order_acquire)) {
    fail("two threads are using one communicator at once; give each its own with dup()");
  }
  if (!communicator.unusable_because_.empty()) {
    const std::string reason = communicator.unusable_because_;
    communicator.in_use_.store(false, std::memory_order_release);
    fail(reason);
  }
}

Turn::Turn(Communicator& communicator, std::uint64_t signature) : Turn(communicator) {
  label_ = mix(signature, ++communicator.collectives_begun_);
}

Turn::~Turn() { communicator_.in_use_.store(false, std::memory_order_release); }

void Turn::disagree(int peer) {
  communicator_.unusable_because_ = "the ranks of this communicator have disagreed on a call";
  fail("rank ", peer, " is in another call than rank ", rank(),
       ", or gave other arguments, shapes or dtypes");
}

void Turn::Wait::give_way() {
  const std::uint64_t yields = polls_ - turn_.spins_;
  if (yields == 1) elapsed_ = {};
  if (yields % kYieldsPerCheck == 0) {
    const auto now = std::chrono::steady_clock::now();
    if (yields == kYieldsPerCheck) start_ = now;
    elapsed_ = now - start_;
    turn_.communicator_.make_progress();
    if (elapsed_ > kYieldTime) {
      // Oversleeping then adds at most a few thousandths to the wait.
      std::this_thread::sleep_for(std::min<decltype(elapsed_)>(elapsed_ / 500, kLongestSleep));
    }
  }
  std::this_thread::yield();
}

}  // namespace jaxmpi
