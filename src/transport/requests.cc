#include "transport/requests.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/threads.h"
#include "transport/sender.h"

namespace jaxmpi {
namespace {

constexpr Ticket kLastTicket = 1 << 24;
constexpr std::size_t kMostRequests = 16384;  // fewer than there are tags for parcels

// The thread may share a core with the computation, so it looks in briefly and does not spin.
constexpr std::chrono::microseconds kLookPeriod{200};
// Looking in that often takes a tenth of a core. So each pause since a start is a little longer.
constexpr std::chrono::microseconds kGrowthPerLook{50};
constexpr int kLooksOfGrowth = 16;
// Spooled messages need no help.
constexpr std::chrono::microseconds kQuietPeriodOnNode{2000};
constexpr int kMostStepsInRound = 64;
// Waking it costs more than a short exchange, so it stays up between the steps of a loop.
constexpr int kRoundsBeforeRest = 50;
// While no message has come, each pause is so much longer than the last, up to that many rounds.
constexpr std::chrono::microseconds kDelayPerRound{50};
constexpr int kRoundsBeforeDozing = 8;

}  // namespace

void Request::keep(const Payload& payload, int reader) {
  Cargo& cargo = memory.emplace_back(inbox.copy_to_spool(reader, payload));
  if (!cargo.spooled) payload.read(0, payload.whole(), cargo.own.reserve(payload.bytes()));
}

void Request::send_in_collective(Turn& turn, int peer, std::size_t bytes) {
  const Cargo& cargo = memory.back();
  Leaf leaf{cargo.data(), nullptr, bytes};
  const bool is_answered =
      std::ranges::any_of(claims, [peer](const Claim& claim) { return claim.from.peer == peer; });
  send(turn, Channel::kCollective, Payload(leaf), {peer, turn.tag()},
       {.is_lent = true,
        .is_answered = is_answered,
        .spooled = cargo.spooled ? &cargo.spooled : nullptr});
}

void Request::receive_in_collective(const Turn& turn, int peer) {
  receive(Channel::kCollective, {peer, turn.tag()});
}

void Request::send(Turn& turn, Channel channel, const Payload& payload, Address to, Terms terms) {
  Sender sender(inbox, turn, payload, channel, to, terms);
  sent_derivative_tag = sender.derivative_tag();
  Shipment shipment = std::move(sender).send_off();
  if (shipment.parcel.started()) shipments.push_back(std::move(shipment));
}

bool Request::advance(bool spinning) {
  bool moved = collectives.advance();
  for (Shipment& shipment : shipments) moved |= shipment.parcel.advance();
  for (Claim& claim : claims) moved |= inbox.advance(claim, spinning);
  return moved;
}

bool Request::is_under_way() const {
  return launch || !collectives.done() || std::ranges::any_of(claims, &Claim::is_arriving) ||
         !std::ranges::all_of(shipments, &Parcel::done, &Shipment::parcel);
}

bool Request::done() const {
  return std::ranges::all_of(claims, &Claim::is_complete) && !is_under_way();
}

void Request::describe(LongWait& wait) const {
  wait.number = number;
  if (number != 0) return;
  for (const Shipment& shipment : shipments) {
    wait.others.push_back(inbox.communicator().group().members[shipment.peer]);
  }
  for (const Claim& claim : claims) {
    inbox.describe_wait(claim.from.peer, !claim.letter.empty(), wait);
  }
}

Request& Requests::open(const Turn& turn) {
  if (open_.size() == kMostRequests) {
    fail(kMostRequests, " requests are open on this communicator, which is the limit; call wait() ",
         "on each");
  }
  do {
    last_ticket_ = last_ticket_ % kLastTicket + 1;
  } while (open_.contains(last_ticket_));
  return open_.try_emplace(last_ticket_, inbox_, turn.site(), turn.number()).first->second;
}

void Requests::set_going(Request& request) {
  if (request.launch) unlaunched_.push_back(&request);
  launch_next();
  if (request.done()) return;

  moving_.push_back(&request);
  idle_rounds_ = 0;
  looks_since_start_ = 0;
  if (std::exchange(is_resting_, false)) wake_.notify_one();
  if (!thread_.joinable()) thread_ = start_background_thread([this] { keep_moving(); });
}

Request& Requests::find(Ticket ticket) {
  const auto found = open_.find(ticket);
  if (found == open_.end()) {
    fail("this request has been awaited before; each start takes exactly one wait()");
  }
  return found->second;
}

Turn Requests::turn_to_finish(const Caller& caller, Ticket ticket) {
  const std::array number{static_cast<std::int32_t>(find(ticket).number)};
  return {inbox_.communicator(), caller, number};
}

Request Requests::finish(Turn& turn, Ticket ticket, Address from) {
  const Lock lock(mutex_);
  Request& request = find(ticket);
  for (Claim& claim : request.claims) {
    if (claim.from.tag == kTagToFollow) {
      claim.from = {from.peer, from.tag == kTagToFollow ? kAnyTag : from.tag};
      inbox_.add(claim);
    }
    if (!claim.letter.empty() || inbox_.has_a_sender(claim.from.peer)) continue;
    inbox_.withdraw(claim);
    std::erase(moving_, &request);
    open_.erase(ticket);
    inbox_.refuse_to_wait_for_itself();
  }
  for (Turn::Wait waiting(turn); !request.done();) {
    if (failure_) std::rethrow_exception(failure_);
    const bool spinning = waiting.spinning();
    if (launch_next() || request.advance(spinning) || (moving_.size() > 1 && advance(spinning))) {
      waiting.restart();
    } else {
      expect_agreement(turn);
      waiting.pause([&](LongWait& wait) { request.describe(wait); });
    }
  }
  std::erase(moving_, &request);
  return std::move(open_.extract(ticket).mapped());
}

bool Requests::launch_next() {
  if (unlaunched_.empty()) return false;
  Request& request = *unlaunched_.front();
  if (request.handshake && (!request.handshake->advance() || request.handshake->dissenter())) {
    return false;
  }
  unlaunched_.pop_front();
  std::exchange(request.launch, nullptr)(request);
  return true;
}

void Requests::expect_agreement(Turn& turn) const {
  if (unlaunched_.empty() || !unlaunched_.front()->handshake) return;
  if (const auto peer = unlaunched_.front()->handshake->dissenter()) turn.disagree(*peer);
}

void Requests::launch_all(Turn& turn) {
  const Lock lock = lock_if_any();
  turn.wait([&] {
    if (!unlaunched_.empty() && !advance()) expect_agreement(turn);
    return unlaunched_.empty();
  });
}

bool Requests::advance(bool spinning) {
  if (failure_) std::rethrow_exception(failure_);
  bool moved = launch_next();
  for (Request* request : moving_) moved |= request->advance(spinning);
  std::erase_if(moving_, std::mem_fn(&Request::done));
  return moved;
}

void Requests::keep_moving() {
  ask_for_prompt_wakeups();
  const bool spans_nodes = inbox_.communicator().topology().node_count() > 1;
  const auto quiet_period = spans_nodes ? kLookPeriod : kQuietPeriodOnNode;
  for (auto period = quiet_period; !closing_;) {
    std::this_thread::sleep_for(period);
    period = quiet_period;
    Lock lock(mutex_, std::try_to_lock);
    if (!lock) continue;  // whoever has it moves the requests on
    try {
      // One call may only take a message in from the network, and leave it for the next to find.
      for (int step = 0; step < kMostStepsInRound && (advance() || step == 0);) ++step;
    } catch (const std::exception&) {
      failure_ = std::current_exception();
      return;
    }
    const bool is_needed = std::ranges::any_of(moving_, &Request::is_under_way);
    idle_rounds_ = is_needed ? 0 : std::min(idle_rounds_ + 1, kRoundsBeforeRest);
    looks_since_start_ = std::min(looks_since_start_ + 1, kLooksOfGrowth);
    if (!moving_.empty()) period = kLookPeriod + looks_since_start_ * kGrowthPerLook;
    if (idle_rounds_ >= (moving_.empty() ? kRoundsBeforeRest : kRoundsBeforeDozing)) {
      rest(lock);
      if (idle_rounds_ != 0) period = {};  // unless a start has woken it, the look is due
    }
  }
}

void Requests::rest(Lock& lock) {
  const auto is_woken = [this] { return !is_resting_ || closing_; };
  is_resting_ = true;
  if (moving_.empty()) {
    wake_.wait(lock, is_woken);
  } else {
    wake_.wait_for(lock, idle_rounds_ * kDelayPerRound, is_woken);
  }
  is_resting_ = false;
}

void Requests::expect_none() const {
  if (open_.empty()) return;
  fail("wait() was never called on the request of ", site_at(open_.begin()->second.site).text());
}

void Requests::close() {
  if (!thread_.joinable()) return;
  {
    const Lock lock(mutex_);
    closing_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

}  // namespace jaxmpi
