// One call's hold on a communicator: it labels the call's messages and does its waiting.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>

#include "base/error.h"
#include "transport/communicator.h"

namespace jaxmpi {

class Turn {
 public:
  // For a collective call. `signature` stands for all that the ranks must agree on.
  Turn(Communicator& communicator, std::uint64_t signature);
  // For a point-to-point call.
  explicit Turn(Communicator& communicator);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

  Communicator& communicator() const { return communicator_; }
  int rank() const { return communicator_.rank(); }
  int size() const { return communicator_.size(); }
  bool node_local() const { return node_local_; }
  void use_mpi_only() { node_local_ = false; }
  std::uint64_t label() const { return label_; }

  int checked_rank(const char* argument, int rank) const {
    if (rank < 0 || rank >= size()) {
      fail(argument, " is ", rank, "; it must be a rank from 0 to ", size() - 1);
    }
    return rank;
  }

  // Throws unless the message from `peer` belongs to this same call.
  void expect_label(int peer, std::uint64_t label) {
    if (label != label_) disagree(peer);
  }

  // Polls until `ready` gives something true, and returns that.
  template <class Ready>
  auto wait(Ready ready) {
    for (Wait waiting(*this);; waiting.pause()) {
      if (auto result = ready()) return result;
    }
  }

  // Runs a non-blocking MPI call to its end.
  template <class Function, class... Arguments>
  void call_mpi(const Function& function, Arguments... arguments) {
    mpi::Request request;
    function(arguments..., request.start());
    wait([&] { return request.done(); });
  }

  // Spins briefly, then yields, then sleeps.
  class Wait {
   public:
    explicit Wait(Turn& turn) : turn_(turn) {}

    void pause() {
      if (polls_++ < turn_.spins_) {
        relax();
      } else {
        give_way();
      }
    }

    void restart() { polls_ = 0; }
    bool spinning() const { return polls_ <= turn_.spins_; }
    bool longer_than(std::chrono::microseconds time) const {
      return !spinning() && elapsed_ > time;
    }

   private:
    static void relax() {
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    }
    void give_way();

    Turn& turn_;
    std::uint64_t polls_ = 0;
    std::chrono::steady_clock::time_point start_;
    std::chrono::steady_clock::duration elapsed_{};
  };

 private:
  [[noreturn]] void disagree(int peer);

  Communicator& communicator_;
  bool node_local_;
  std::uint64_t spins_;
  std::uint64_t label_ = 0;
};

}  // namespace jaxmpi
