#include "watch/watch.h"

#include <pthread.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <format>
#include <utility>

#include "base/settings.h"
#include "base/threads.h"
#include "mpi/windows.h"
#include "watch/errors.h"
#include "watch/interrupts.h"

namespace jaxmpi {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

constexpr milliseconds kPeriod{100};
constexpr milliseconds kBusyPeriod{2};
constexpr double kBusySeconds = 0.2;
// If every rank listed every other, rank 0 would hear the square of their number.
constexpr std::size_t kMostRanksListed = 256;
// After this a rank speaks without leave, since rank 0 may be beyond answering.
constexpr double kSecondsForFloor = 4;

std::atomic<Watch*> the_watch = nullptr;  // never freed: threads may outlive static objects

}  // namespace

void abort_job(int status) {
  std::fflush(nullptr);
  if (Watch::get() != nullptr) {
    std::this_thread::sleep_for(kPeriod);  // launchers drop output that is still in their pipes
    mpi::library().abort(mpi::library().abi.world, status);
  }
  std::_Exit(status);
}

Watch::Watch(mpi::Handle communicator, int rank, int size)
    : communicator_(communicator),
      rank_(rank),
      size_(size),
      post_(communicator, rank),
      agreement_(post_, rank),
      deliveries_(post_, rank) {
  if (rank == 0) census_.emplace(post_, size);
}

// Not at Python's exit: `python -m mpi4py` aborts after that, and must not be kept from it.
void Watch::leave_at_finalize() {
  mpi::call_at_finalize([] {
    if (Watch* watch = get()) watch->take_leave();
    mpi::free_remembered_windows();  // only now is it certain that all ranks are here
  });
}

void Watch::start(mpi::Handle communicator, int rank, int size) {
  auto* watch = new Watch(communicator, rank, size);
  the_watch = watch;
  watch->thread_ = start_background_thread([watch] { watch->run(); });
}

Watch* Watch::get() { return the_watch.load(std::memory_order_acquire); }

void Watch::run() {
#ifdef __linux__
  pthread_setname_np(pthread_self(), "jaxmpi-watch");
#endif
  for (Lock lock(mutex_); !stopping_;) {
    step();
    const bool busy = seconds_since(last_news_) < kBusySeconds;
    wake_.wait_for(lock, busy ? kBusyPeriod : kPeriod);
  }
}

void Watch::step() {
  try {
    mind_blocked_calls();
    // One test may only take a note in from the network, and leave it for the next to match.
    for (int attempt = 0; attempt < 3; ++attempt) {
      while (const std::optional<Note> note = post_.receive()) read(*note);
    }
    agreement_.advance();
    mind_waits();
    if (const std::optional<std::string> reason = deliveries_.advance()) end_job(*reason);
    if (census_) {
      if (const std::optional<std::string> verdict = census_->advance()) end_job(*verdict);
    }
    post_.is_flushed();
  } catch (const std::exception& error) {
    reason_to_end_ = std::format("rank {}: {}", rank_, error.what());
    floor_is_ours_ = true;
  }
  if (!reason_to_end_.empty() && has_floor()) {
    std::fprintf(stderr, "jaxmpi: %s\n", reason_to_end_.c_str());
    abort_job(EXIT_FAILURE);
  }
}

template <class Done>
void Watch::step_until(Lock& lock, Done done) {
  for (const Clock::time_point start = Clock::now(); step(), !done();) {
    const Clock::duration elapsed = Clock::now() - start;
    lock.unlock();
    std::this_thread::sleep_for(
        std::clamp<Clock::duration>(elapsed / 8, microseconds(20), kPeriod));
    lock.lock();
  }
}

void Watch::read(const Note& note) {
  if (note.topic != Topic::kProgress) last_news_ = Clock::now();
  switch (note.topic) {
    case Topic::kProgress:
    case Topic::kHistory:
    case Topic::kDispute:
      if (const std::optional<std::string> reason = agreement_.read(note)) end_job(*reason);
      break;
    case Topic::kNudge:
      census_->nudge();
      break;
    case Topic::kRollCall:
      last_roll_call_ = Clock::now();
      post_.send(note.from, Topic::kState, own_state(note.read<std::uint64_t>()));
      break;
    case Topic::kState:
      census_->record(note.from, note.read<State>());
      break;
    case Topic::kSent:
    case Topic::kAllReceived:
      deliveries_.read(note);
      break;
    case Topic::kAskForFloor:
      if (!std::exchange(floor_is_given_, true)) post_.send(note.from, Topic::kFloorIsYours);
      break;
    case Topic::kFloorIsYours:
      floor_is_ours_ = true;
      break;
  }
}

void Watch::mind_blocked_calls() {
  for (const std::shared_ptr<Group>& group : groups_) {
    const std::uint64_t number = group->blocked_in.load(std::memory_order_acquire);
    Blocked& seen = blocked_[group.get()];
    if (number != seen.number) {
      waits_.erase(seen.serial);
      seen = {number, 0, interrupts_so_far()};
    } else if (const auto entry = group->journal.at(number)) {
      const std::string text = site_at(entry->site).text();
      if (seen.serial == 0) {
        seen.serial =
            enter_wait({group->id, number, {}, {}, text, group->has_outsiders}, Clock::now());
      }
      if (seen.interrupts != interrupts_so_far()) end_job("KeyboardInterrupt in " + text);
    }
  }
}

// A deadlock is complete when its last rank begins to wait, exits or fails, so each says so once.
void Watch::mind_waits() {
  bool nudge = false;
  const double patience = seconds_between_rolls(size_);
  for (auto& [serial, own] : waits_) {
    LongWait& wait = own.wait;
    wait.seconds = seconds_since(own.since);
    wait.stalled = wait.seconds > settings.stall_seconds;
    wait.timed_out = wait.seconds > settings.timeout_seconds;
    const int due = static_cast<int>(wait.seconds > patience) + static_cast<int>(wait.stalled) +
                    static_cast<int>(wait.timed_out);
    nudge |= due > std::exchange(own.nudges, due);
    stand_in_for_census(own);
  }
  if (!exited_ && !first_error.is_set()) {
    idle_since_ = Clock::now();
    has_reported_idleness_ = false;
  } else if (seconds_since(idle_since_) > patience) {
    nudge |= !std::exchange(has_reported_idleness_, true);
  }
  if (nudge && !all_are_done_) post_.send(0, Topic::kNudge);
}

// Rank 0 reports stalls and timeouts, but it may be the very rank that is frozen.
void Watch::stand_in_for_census(OwnWait& own) {
  const LongWait& wait = own.wait;
  const double grace = kSecondsForFloor * (1 + seconds_between_rolls(size_));
  const auto text = [&] { return std::format("rank {} waits in {}", rank_, wait.text); };
  if (wait.seconds > settings.timeout_seconds + grace) {
    end_job("timeout_seconds has run out: " + text());
  }
  const double overdue = wait.seconds - settings.stall_seconds;
  if (overdue > grace && !std::exchange(own.is_reported, true) &&
      seconds_since(last_roll_call_) > overdue) {
    std::fprintf(stderr, "jaxmpi: after %.0f s, %s, and rank 0 does not answer; still waiting\n",
                 wait.seconds, text().c_str());
  }
}

State Watch::own_state(std::uint64_t roll) {
  State state{roll, exited_, threaded_, first_error.get()};
  for (const auto& [serial, own] : waits_) state.waits.push_back(own.wait);
  for (const std::shared_ptr<Group>& group : groups_) {
    state.receiving |= group->parcels_begun.get() != group->parcels_ended.get();
    if (group->has_collectives) state.positions.push_back(position_of(*group));
    group->traffic.for_each([&](std::size_t peer, const Traffic& traffic) {
      state.flows.push_back(
          {group->id, group->members[peer], traffic.sent.get(), traffic.arrived.get()});
    });
  }
  return state;
}

void Watch::end_job(const std::string& reason) {
  if (asked_for_floor_at_) return;
  reason_to_end_ = reason;
  ask_for_floor();
}

void Watch::ask_for_floor() {
  asked_for_floor_at_ = last_news_ = Clock::now();
  post_.send(0, Topic::kAskForFloor);
}

bool Watch::has_floor() const {
  return floor_is_ours_ ||
         (asked_for_floor_at_ && seconds_since(*asked_for_floor_at_) > kSecondsForFloor);
}

void Watch::take_floor() {
  Lock lock(mutex_);
  if (!asked_for_floor_at_) ask_for_floor();
  step_until(lock, [&] { return has_floor(); });
}

void Watch::add(const std::shared_ptr<Group>& group) {
  const Lock lock(mutex_);
  groups_.insert(group);
  if (group->has_collectives) agreement_.add(group);
}

void Watch::remove(const std::shared_ptr<Group>& group) {
  Lock lock(mutex_);
  if (group->has_collectives) {
    step_until(lock, [&] { return agreement_.is_settled(*group); });
    agreement_.remove(*group);
  }
  deliveries_.count(*group);
  waits_.erase(blocked_[group.get()].serial);
  blocked_.erase(group.get());
  groups_.erase(group);
}

void Watch::remove_at_exit(const std::shared_ptr<Group>& group) {
  const Lock lock(mutex_);
  deliveries_.count(*group);
}

std::uint64_t Watch::begin_wait(LongWait wait, Clock::time_point since) {
  if (wait.senders.size() + wait.others.size() > kMostRanksListed) {
    wait.senders = wait.others = {};
    wait.may_end_unseen = true;
  }
  const Lock lock(mutex_);
  return enter_wait(std::move(wait), since);
}

std::uint64_t Watch::enter_wait(LongWait wait, Clock::time_point since) {
  wait.serial = ++waits_begun_;
  waits_.emplace(waits_begun_, OwnWait{std::move(wait), since});
  return waits_begun_;
}

void Watch::end_wait(std::uint64_t serial) {
  const Lock lock(mutex_);
  waits_.erase(serial);
}

void Watch::dispute(const Group& group, int peer) {
  Lock lock(mutex_);
  agreement_.dispute(group, peer);
  const Clock::time_point start = Clock::now();
  step_until(lock, [&] { return seconds_since(start) > 2 * kSecondsForFloor; });
}

void Watch::set_exited() {
  const Lock lock(mutex_);
  exited_ = true;
  deliveries_.announce();
}

void Watch::set_threaded() {
  const Lock lock(mutex_);
  threaded_ = true;
}

// No rank leaves before all have, so each can still answer for itself and none misses a mistake.
void Watch::take_leave() {
  Lock lock(mutex_);
  stopping_ = true;
  lock.unlock();
  wake_.notify_one();
  thread_.join();
  lock.lock();

  step_until(lock, [&] {
    return deliveries_.are_confirmed() && !asked_for_floor_at_ &&
           std::all_of(groups_.begin(), groups_.end(), [&](const std::shared_ptr<Group>& group) {
             return !group->has_collectives || agreement_.is_settled(*group);
           });
  });
  meet_everyone(lock);
  // A roll may be under way. A long answer to it could never leave once rank 0 had gone.
  all_are_done_ = true;
  if (census_) census_->close();
  step_until(lock, [&] { return !census_ || !census_->is_busy(); });
  meet_everyone(lock);
  post_.close();
  the_watch = nullptr;
}

void Watch::meet_everyone(Lock& lock) {
  mpi::Request barrier;
  mpi::library().barrier.start(communicator_, barrier.start());
  step_until(lock, [&] { return barrier.done() && post_.is_flushed(); });
}

}  // namespace jaxmpi
