// One call's hold on a communicator: it labels the call's messages, does its waiting, and keeps
// the records from which mistakes and stalls are reported.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <tuple>

#include "base/cache.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/hash.h"
#include "transport/communicator.h"
#include "watch/state.h"

namespace jaxmpi {

class Turn {
 public:
  enum class Kind : std::uint8_t { kCollective, kPointToPoint };

  // All ranks must make a collective call with the same signature and controls.
  Turn(Communicator& communicator, const Caller& caller,
       std::span<const std::int32_t> controls = {})
      : Turn(communicator, caller, Kind::kCollective, controls) {}
  Turn(Communicator& communicator, const Caller& caller, Kind kind,
       std::span<const std::int32_t> controls = {});
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

  Communicator& communicator() const { return communicator_; }
  int rank() const { return communicator_.rank(); }
  int size() const { return communicator_.size(); }
  bool node_local() const { return node_local_; }
  void use_mpi_only() { node_local_ = false; }
  // For set-up that goes before a call, under that call's name.
  void leave_out_of_stats() { is_counted_ = false; }
  std::uint64_t label() const { return label_; }
  // For its messages in the mailbox. Ranks that disagree match nothing, and the watch says why.
  int tag() const { return static_cast<int>(label_ >> 33U); }
  // This call's place in the journal, or 0 if it is not collective.
  std::uint64_t number() const {
    return kind_ == Kind::kCollective ? communicator_.group().journal.count() : 0;
  }
  SiteIndex site() const { return account_->site(); }
  // A clock that stands still during waits.
  std::uint64_t working_ticks() const { return ticks() - waiting_ticks_; }
  // Null if the ranks of the node cannot read each other's memory.
  LendingChoice* lending_choice() const {
    return communicator_.can_lend_ ? &communicator_.lending_choices_[mix(signature_, site())]
                                   : nullptr;
  }
  // The kernel may refuse another process the memory that a driver has mapped.
  bool lends(const LendingChoice& choice) const { return !is_in_driver_memory_ && choice.lends(); }

  // Ranks may call from different lines, and must choose alike.
  SwapChoice& swap_choice(std::size_t bytes) const {
    return communicator_.swap_choices_[mix(signature_, bytes)];
  }

  int checked_rank(const char* argument, int rank) const {
    if (rank < 0 || rank >= size()) {
      fail(argument, " is ", rank, "; it must be a rank from 0 to ", size() - 1);
    }
    return rank;
  }

  // Ends the job unless the message from `peer` belongs to this same call.
  void expect_label(int peer, std::uint64_t label) {
    if (label != label_) disagree(peer);
  }

  [[noreturn]] void disagree(int peer);

  // Polls until `ready` gives something true, and returns that.
  template <class Ready>
  auto wait(Ready ready) {
    if (auto result = ready()) return result;
    for (Wait waiting(*this);;) {
      waiting.pause();
      if (auto result = ready()) return result;
    }
  }

  // MPI or a peer holds pointers into the call's arrays, so the call can no longer be abandoned.
  void lend_arrays() { arrays_are_lent_ = true; }

  // Every member calls this before an MPI collective, as `call_mpi` does.
  void prepare_for_collective(mpi::Handle communicator);

  // The same for one that nobody waits for yet. Null if the call needs no handshake.
  std::unique_ptr<Handshake> begin_handshake(bool among_leaders = false);

  // Runs an MPI collective, whose last argument is the communicator. Libraries tune the blocking
  // form far better, but it may not yield a core that another rank needs.
  template <class Collective, class... Arguments>
  void call_mpi(const Collective& collective, Arguments... arguments) {
    lend_arrays();
    prepare_for_collective(std::get<sizeof...(Arguments) - 1>(std::tie(arguments...)));
    if (communicator_.crowded()) {
      mpi::Request request;
      collective.start(arguments..., request.start());
      wait([&] { return request.done(); });
    } else {
      const Blocked blocked(*this);
      collective.run(arguments...);
    }
  }

  // How the watch is to see a wait in this call.
  LongWait new_wait() const;

  // Spins briefly, then yields, then sleeps.
  class Wait {
   public:
    explicit Wait(Turn& turn) : turn_(turn) {}
    Wait(const Wait&) = delete;
    Wait& operator=(const Wait&) = delete;
    ~Wait() { restart(); }

    // A point-to-point call must say, with `describe(LongWait&)`, whom it waits for.
    template <class Describe>
    void pause(Describe describe) {
      if (polls_ == 0) first_tick_ = ticks();
      if (polls_++ < turn_.spins_) {
        cache::relax();
      } else if (give_way()) {
        LongWait wait = turn_.new_wait();
        describe(wait);
        register_with_watch(std::move(wait));
      }
      last_tick_ = ticks();  // read here, where it delays nothing
    }
    void pause() {
      pause([](LongWait&) {});
    }

    void restart() {
      if (polls_ == 0) return;
      polls_ = 0;
      turn_.waiting_ticks_ += last_tick_ - first_tick_;
      if (serial_ != 0) withdraw_from_watch();
    }

    bool spinning() const { return polls_ <= turn_.spins_; }
    bool longer_than(std::chrono::microseconds time) const {
      return !spinning() && elapsed_ > time;
    }

   private:
    // Says whether the time has come to register.
    bool give_way();
    void register_with_watch(LongWait wait);
    void withdraw_from_watch();

    Turn& turn_;
    std::uint64_t polls_ = 0;
    std::uint64_t first_tick_ = 0;
    std::uint64_t last_tick_ = 0;
    std::uint64_t serial_ = 0;
    unsigned interrupts_ = 0;
    Clock::time_point start_;
    Clock::duration elapsed_{};
  };

 private:
  // While it exists, this thread cannot speak for itself, so the watch does.
  class Blocked {
   public:
    explicit Blocked(Turn& turn) : turn_(turn) {
      turn.communicator_.group().blocked_in.store(turn.number(), std::memory_order_release);
    }
    Blocked(const Blocked&) = delete;
    Blocked& operator=(const Blocked&) = delete;
    ~Blocked() {
      turn_.communicator_.group().blocked_in.store(0, std::memory_order_release);
      turn_.waiting_ticks_ += ticks() - first_tick_;
    }

   private:
    Turn& turn_;
    std::uint64_t first_tick_ = ticks();
  };

  [[noreturn]] void abandon();

  Communicator& communicator_;
  Kind kind_;
  bool node_local_;
  bool is_in_driver_memory_;
  bool arrays_are_lent_ = false;
  bool is_counted_ = true;
  std::array<bool, 2> is_prepared_{};  // as the communicator's predictors
  std::uint64_t spins_;
  std::uint64_t signature_ = 0;
  std::uint64_t label_ = 0;
  Ledger::Account* account_;
  std::uint64_t first_tick_ = ticks();
  std::uint64_t waiting_ticks_ = 0;
};

}  // namespace jaxmpi
