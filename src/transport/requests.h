// Calls that have been started and not yet awaited, and the thread that moves them on meanwhile.
//
// A request owns all the memory that it reads and writes, so the program may reuse its own.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "transport/inbox.h"
#include "transport/turn.h"

namespace jaxmpi {

// Names a request. It is never 0, and a float32 holds it exactly.
using Ticket = std::int32_t;

struct Request {
  Inbox& inbox;
  SiteIndex site;
  std::uint64_t number;  // in the journal, or 0 if it is not collective
  int sent_derivative_tag = 0;
  std::vector<Shipment> shipments{};
  std::list<Claim> claims{};
  Parcel collectives{};
  std::vector<Cargo> memory{};
  // Hands `collectives` to MPI. That waits for the handshake, if any, and for earlier requests.
  std::function<void(Request&)> launch{};
  std::unique_ptr<Handshake> handshake{};

  void send(Turn& turn, Channel channel, const Payload& payload, Address to, Terms terms);
  void receive(Channel channel, Address from) {
    inbox.add(claims.emplace_back(Claim{from, channel}));
  }
  // Sends the start of what was allocated last. Receives go first.
  void send_in_collective(Turn& turn, int peer, std::size_t bytes);
  void receive_in_collective(const Turn& turn, int peer);
  std::byte* allocate(std::size_t bytes) { return memory.emplace_back().own.reserve(bytes); }
  // Allocates a copy of the inputs, if possible where `reader` can see it.
  void keep(const Payload& payload, int reader);

  bool advance(bool spinning);
  // Whether data is moving, or could be.
  bool is_under_way() const;
  bool done() const;
  void describe(LongWait& wait) const;
};

class Requests {
 public:
  using Lock = std::unique_lock<std::mutex>;

  explicit Requests(Inbox& inbox) : inbox_(inbox) {}
  Requests(const Requests&) = delete;
  Requests& operator=(const Requests&) = delete;
  ~Requests() { close(); }

  template <class Begin>
  Ticket start(Turn& turn, Begin begin) {
    const Lock lock(mutex_);
    Request& request = open(turn);
    begin(request);
    set_going(request);
    return last_ticket_;
  }

  // Waits for a request, and hands it over. `from` completes a claim whose tag was to follow.
  Request finish(Turn& turn, Ticket ticket, Address from = {});

  // The turn in which to finish a collective request. It has the ranks agree on which that is.
  Turn turn_to_finish(const Caller& caller, Ticket ticket);

  // MPI must be given collectives in the same order on all ranks, so call this before another.
  void launch_all(Turn& turn);

  // While there are requests, the inbox and `advance` belong to whoever holds this lock.
  Lock lock_if_any() { return open_.empty() ? Lock() : Lock(mutex_); }
  bool advance(bool spinning = false);

  void expect_none() const;
  void close();

 private:
  Request& open(const Turn& turn);
  void set_going(Request& request);
  Request& find(Ticket ticket);
  bool launch_next();
  void expect_agreement(Turn& turn) const;
  void keep_moving();
  void rest(Lock& lock);

  Inbox& inbox_;
  std::map<Ticket, Request> open_;  // only the thread that holds the communicator adds and removes
  std::vector<Request*> moving_;    // those that may not be done
  std::deque<Request*> unlaunched_;
  Ticket last_ticket_ = 0;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::thread thread_;
  std::atomic<bool> closing_ = false;
  int idle_rounds_ = 0;  // since the last start, or the last transfer
  int looks_since_start_ = 0;
  bool is_resting_ = false;
  std::exception_ptr failure_;
};

}  // namespace jaxmpi
