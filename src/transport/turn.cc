#include "transport/turn.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <format>
#include <string>
#include <thread>
#include <utility>

#include "base/hash.h"
#include "transport/mailbox.h"
#include "watch/interrupts.h"
#include "watch/watch.h"

namespace jaxmpi {
namespace {

constexpr std::uint64_t kSpins = 1000;
constexpr std::uint64_t kYieldsPerCheck = 8;
constexpr std::chrono::milliseconds kYieldTime{50};
constexpr std::chrono::milliseconds kLongestSleep{1};

// In place of an exception, after which MPI would use arrays that have been freed.
[[noreturn]] void end_job(const std::string& reason, int status) {
  if (Watch* watch = Watch::get()) watch->take_floor();
  std::fprintf(stderr, "jaxmpi: %s\n", reason.c_str());
  abort_job(status);
}

}  // namespace

Turn::Turn(Communicator& communicator, const Caller& caller, Kind kind,
           std::span<const std::int32_t> controls)
    : communicator_(communicator),
      kind_(kind),
      node_local_(settings.node_local.load(std::memory_order_relaxed)),
      is_in_driver_memory_(caller.is_in_driver_memory),
      // Where ranks share cores, the one that we wait for may need ours.
      spins_(communicator.crowded() ? 0 : kSpins) {
  communicator.acquire();
  account_ = &communicator.ledger_.account(caller);
  if (kind != Kind::kCollective) return;
  std::uint64_t signature = caller.signature + static_cast<std::uint64_t>(node_local_) +
                            2 * settings.mpi_message_bytes.load(std::memory_order_relaxed);
  signature_ = signature;
  for (const std::int32_t control : controls) signature = mix(signature, control);
  label_ =
      communicator.group().journal.append(signature, site(), controls.empty() ? 0 : controls[0]);
}

Turn::~Turn() {
  if (is_counted_) account_->book(first_tick_, ticks(), waiting_ticks_);
  communicator_.release();
}

LongWait Turn::new_wait() const {
  const Group& group = communicator_.group();
  LongWait wait{.group = group.id, .text = site_at(site()).text()};
  wait.number = number();
  wait.may_end_unseen = group.has_outsiders;
  return wait;
}

void Turn::prepare_for_collective(mpi::Handle communicator) {
  const bool among_leaders = communicator.value != communicator_.everyone().value;
  if (std::exchange(is_prepared_[among_leaders ? 1 : 0], true)) return;
  if (!among_leaders) communicator_.mailbox().requests().launch_all(*this);
  if (const std::unique_ptr<Handshake> handshake = begin_handshake(among_leaders)) {
    wait([&] { return handshake->advance(); });
    if (const std::optional<int> peer = handshake->dissenter()) disagree(*peer);
  }
}

std::unique_ptr<Handshake> Turn::begin_handshake(bool among_leaders) {
  if (communicator_.predictors_[among_leaders ? 1 : 0].expected(signature_)) return nullptr;
  return std::make_unique<Handshake>(communicator_, among_leaders, label_);
}

void Turn::disagree(int peer) {
  const Group& group = communicator_.group();
  if (Watch* watch = Watch::get(); watch != nullptr && group.members[peer] >= 0) {
    watch->dispute(group, group.members[peer]);
  }
  const std::string reason = std::format(
      "rank {} is in another call than rank {}, or gave other arguments, shapes or dtypes", peer,
      rank());
  if (arrays_are_lent_ && communicator_.has_mpi()) end_job(reason, EXIT_FAILURE);
  communicator_.unusable_because_ = "the ranks of this communicator have disagreed on a call";
  fail(reason);
}

void Turn::abandon() {
  if (arrays_are_lent_)
    end_job("KeyboardInterrupt in " + site_at(site()).text(), kInterruptedStatus);
  communicator_.unusable_because_ = "an earlier call on this communicator was interrupted";
  fail("interrupted while waiting");
}

bool Turn::Wait::give_way() {
  const std::uint64_t yields = polls_ - turn_.spins_;
  if (yields == 1) {
    elapsed_ = {};
    interrupts_ = interrupts_so_far();
  }
  std::this_thread::yield();
  if (yields % kYieldsPerCheck != 0) return false;

  const Clock::time_point now = Clock::now();
  if (yields == kYieldsPerCheck) start_ = now;
  elapsed_ = now - start_;
  turn_.communicator_.make_progress();
  if (elapsed_ < kYieldTime) return false;

  if (interrupts_so_far() != interrupts_) turn_.abandon();
  // Oversleeping then adds at most a few thousandths to the wait.
  std::this_thread::sleep_for(std::min<Clock::duration>(elapsed_ / 500, kLongestSleep));
  return serial_ == 0 && Watch::get() != nullptr;
}

void Turn::Wait::register_with_watch(LongWait wait) {
  serial_ = Watch::get()->begin_wait(std::move(wait), start_);
}

void Turn::Wait::withdraw_from_watch() { Watch::get()->end_wait(std::exchange(serial_, 0)); }

}  // namespace jaxmpi
