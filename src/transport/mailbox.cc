#include "transport/mailbox.h"

#include <algorithm>

#include "mpi/pieces.h"
#include "transport/receiver.h"
#include "transport/sender.h"

namespace jaxmpi {

Mailbox::Mailbox(Communicator& communicator, std::optional<Lane> lane)
    : inbox_(communicator, std::move(lane)), lane_was_full_(communicator.topology().node_size()) {}

SwapChoice* Mailbox::choice_of_pieces(int peer, std::size_t bytes) {
  const bool matters = bytes > mpi::kShortPieceBytes && bytes <= mpi::kMostInOnePiece &&
                       peer != kNobody && inbox_.communicator().lane_index(peer) < 0;
  return matters ? &piece_choices_[{peer, bytes}] : nullptr;
}

Receipt Mailbox::send_and_receive(Turn& turn, Channel channel, const Payload& outgoing, Address to,
                                  const Payload& incoming, Address from) {
  const bool in_place =
      std::any_of(outgoing.leaves().begin(), outgoing.leaves().end(),
                  [](const Leaf& leaf) { return leaf.bytes != 0 && leaf.input == leaf.output; });
  const Requests::Lock lock = requests_.lock_if_any();
  SwapChoice* pieces = to.peer == from.peer ? choice_of_pieces(to.peer, outgoing.bytes()) : nullptr;
  const std::uint64_t start = pieces != nullptr ? ticks() : 0;
  const bool in_short_pieces = pieces != nullptr && pieces->takes_other_way();
  Sender sender(inbox_, turn, outgoing, channel, to,
                {.is_lent = !in_place, .is_answered = in_short_pieces});
  Receiver receiver(inbox_, incoming, channel, from, sender, in_place);
  if (!lock) receiver.let_listen_to_its_source_only();
  for (Turn::Wait waiting(turn); !sender.done() || !receiver.done();) {
    const bool sender_rests = receiver.may_relay() && waiting.spinning();
    const bool sent = !sender_rests && sender.advance(waiting, lane_was_full_);
    const bool received = receiver.advance(waiting);
    if (sent || received ||
        (lock && !receiver.is_in_lane() && requests_.advance(waiting.spinning()))) {
      waiting.restart();
      continue;
    }
    if (sender.is_in_mpi() || receiver.is_committed()) turn.lend_arrays();
    waiting.pause([&](LongWait& wait) {
      if (!sender.done()) wait.others.push_back(turn.communicator().group().members[to.peer]);
      receiver.describe(wait);
    });
  }
  // Short pieces one way and long ones the other are slower than either kind alone.
  if (in_short_pieces && receiver.had_long_pieces()) pieces->keep_to_usual_way_until_next_trial();
  if (pieces != nullptr) pieces->finish_turn([&] { return ticks() - start; });
  Receipt receipt = receiver.result();
  receipt.sent_derivative_tag = sender.derivative_tag();
  return receipt;
}

Ticket Mailbox::start(Turn& turn, Channel channel, const Payload& outgoing, Address to,
                      Address from, Receipt& receipt) {
  return requests_.start(turn, [&](Request& request) {
    if (from.peer != kNobody) {
      request.receive(channel, from);
      awaited_.insert(from.peer);
    }
    if (to.peer != kNobody) {
      request.send(turn, channel, outgoing, to, {.is_answered = awaited_.erase(to.peer) > 0});
    }
    receipt.sent_derivative_tag = request.sent_derivative_tag;
  });
}

Receipt Mailbox::finish(Turn& turn, Ticket ticket, const Payload& incoming, Address from) {
  const Request request = requests_.finish(turn, ticket, from);
  Receipt receipt;
  if (request.claims.empty()) {
    incoming.zero(incoming.whole());
  } else {
    const Letter& letter = request.claims.front().letter.front();
    if (!letter.header.fits(incoming)) letter.header.refuse(incoming);
    incoming.write(0, incoming.whole(), letter.cargo.data());
    receipt = letter.header.receipt();
  }
  receipt.sent_derivative_tag = request.sent_derivative_tag;
  return receipt;
}

}  // namespace jaxmpi
