#include "watch/deliveries.h"

#include <format>
#include <tuple>
#include <utility>

namespace jaxmpi {
namespace {

struct Consignment {
  bool is_derivative = false;
  std::uint64_t count = 0;
  std::string last;

  auto fields() { return std::tie(is_derivative, count, last); }
};

}  // namespace

void Deliveries::count(const Group& group) {
  group.traffic.for_each([&](std::size_t peer, const Traffic& traffic) {
    if (group.members[peer] < 0) return;
    for (const bool is_derivative : {false, true}) {
      const Tally& tally = traffic.tallies[is_derivative ? 1 : 0];
      Sum& sum = sums_[group.members[peer]][is_derivative ? 1 : 0];
      sum.sent += tally.sent.get();
      sum.received += tally.received.get();
      if (tally.sent.get() != 0) sum.last_sent = tally.last_sent;
    }
  });
}

void Deliveries::announce() {
  has_announced_ = true;
  for (const auto& [peer, sums] : sums_) {
    for (const bool is_derivative : {true, false}) {
      const Sum& sum = sums[is_derivative ? 1 : 0];
      if (sum.sent == 0) continue;
      post_.send(peer, Topic::kSent,
                 Consignment{is_derivative, sum.sent, site_at(sum.last_sent).text()});
      ++unconfirmed_;
    }
  }
}

void Deliveries::read(const Note& note) {
  if (note.topic == Topic::kSent) return unanswered_.push_back(note);
  --unconfirmed_;
}

std::optional<std::string> Deliveries::advance() {
  if (!has_announced_) return {};
  for (const Note& note : std::exchange(unanswered_, {})) {
    const auto [is_derivative, count, last] = note.read<Consignment>();
    const std::uint64_t received = sums_[note.from][is_derivative ? 1 : 0].received;
    if (received == count) {
      post_.send(note.from, Topic::kAllReceived);
    } else if (is_derivative) {
      return std::format(
          "rank {} differentiates through a message and rank {} does not: it never received the {}",
          note.from, rank_, last);
    } else {
      return std::format(
          "rank {} exited with {} of {} messages from rank {} unreceived; the last to be sent was "
          "{}",
          rank_, count - received, count, note.from, last);
    }
  }
  return {};
}

}  // namespace jaxmpi
