// A thread in each rank that turns mistakes into a message and the end of the job.
//
// Calls only write to their group's journal and, once they have waited a while, register here. The
// thread wakes ten times a second and talks to the other ranks' threads, off the data's path.
#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>

#include "base/clock.h"
#include "watch/agreement.h"
#include "watch/census.h"
#include "watch/deliveries.h"

namespace jaxmpi {

class Watch {
 public:
  // MPI runs the latest such action first, so this comes before any that uses a communicator.
  static void leave_at_finalize();

  // `communicator` is the watch's own.
  static void start(mpi::Handle communicator, int rank, int size);

  // Null in a job of one rank.
  static Watch* get();

  void add(const std::shared_ptr<Group>& group);

  // The group has made its last call. This returns once its neighbours have made the same.
  void remove(const std::shared_ptr<Group>& group);

  // As `remove`, but the wait comes when MPI is finalized.
  void remove_at_exit(const std::shared_ptr<Group>& group);

  std::uint64_t begin_wait(LongWait wait, Clock::time_point since);
  void end_wait(std::uint64_t serial);

  // Has the watch explain why this rank and `peer` differ, and end the job.
  void dispute(const Group& group, int peer);

  // Returns when this rank may say why the job ends. If another was first, the job ends before.
  void take_floor();

  void set_exited();
  void set_threaded();

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct OwnWait {
    LongWait wait;
    Clock::time_point since;
    int nudges = 0;
    bool is_reported = false;
  };
  // A call that has been seen inside MPI.
  struct Blocked {
    std::uint64_t number = 0;
    std::uint64_t serial = 0;  // of its wait
    unsigned interrupts = 0;
  };

  Watch(mpi::Handle communicator, int rank, int size);

  void run();
  void step();
  void read(const Note& note);
  void mind_blocked_calls();
  void mind_waits();
  std::uint64_t enter_wait(LongWait wait, Clock::time_point since);
  void stand_in_for_census(OwnWait& own);
  State own_state(std::uint64_t roll);
  void end_job(const std::string& reason);
  void ask_for_floor();
  bool has_floor() const;
  void take_leave();
  void meet_everyone(Lock& lock);

  // Steps until `done`, quickly at first.
  template <class Done>
  void step_until(Lock& lock, Done done);

  mpi::Handle communicator_;
  int rank_;
  int size_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::thread thread_;
  bool stopping_ = false;
  Clock::time_point last_news_;
  Clock::time_point last_roll_call_;

  Post post_;
  Agreement agreement_;
  Deliveries deliveries_;
  std::optional<Census> census_;
  std::set<std::shared_ptr<Group>> groups_;
  std::map<const Group*, Blocked> blocked_;
  std::map<std::uint64_t, OwnWait> waits_;
  std::uint64_t waits_begun_ = 0;
  bool exited_ = false;
  bool all_are_done_ = false;
  Clock::time_point idle_since_;  // when this rank exited or failed
  bool has_reported_idleness_ = false;
  bool threaded_ = false;

  std::string reason_to_end_;
  std::optional<Clock::time_point> asked_for_floor_at_;
  bool floor_is_ours_ = false;
  bool floor_is_given_ = false;  // on rank 0
};

// Ends all ranks.
[[noreturn]] void abort_job(int status);

}  // namespace jaxmpi
