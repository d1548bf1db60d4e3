// Attributes: the channel.
// Operands: the arrays to send, then the addresses {dest, tag, source, tag}.
// Results: the arrays received, then the receipt.
#include "base/error.h"
#include "bindings/handler.h"
#include "bindings/leaves.h"
#include "bindings/tickets.h"
#include "transport/mailbox.h"

namespace jaxmpi::bindings {
namespace {

struct Addresses {
  Address to;
  Address from;
};

Channel channel_of(const Call& call) { return static_cast<Channel>(call.attributes[0]); }

Addresses addresses_of(const Call& call) { return read_as<Addresses>(call.operands.back().data); }

Addresses checked_addresses(const Call& call, const Turn& turn) {
  const auto [to, from] = addresses_of(call);
  if (to.peer != kNobody) turn.checked_rank("dest", to.peer);
  if (from.peer != kNobody && from.peer != kAnySource) turn.checked_rank("source", from.peer);
  for (const int tag : {to.tag, from.tag}) {
    if (tag < 0 && tag != kAnyTag && channel_of(call) == Channel::kUser) {
      fail("tag is ", tag, "; it must not be negative");
    }
  }
  return {to, from};
}

void run_message(const Call& call) {
  Turn turn(call.communicator, call.caller, Turn::Kind::kPointToPoint);
  const auto [to, from] = checked_addresses(call, turn);
  const std::size_t send_count = call.operand_count() - 1;
  const std::size_t receive_count = call.result_count() - 1;
  Leaves outgoing = leaves_to_read(call, send_count);
  Leaves incoming = leaves_to_write(call, receive_count);
  for (std::size_t index = 0; index < std::min(send_count, receive_count); ++index) {
    outgoing[index].output = incoming[index].output;
  }
  write_receipt(call, call.communicator.mailbox().send_and_receive(turn, channel_of(call),
                                                                   Payload(outgoing.all()), to,
                                                                   Payload(incoming.all()), from));
}

void start_message(const Call& call) {
  start_request(call, [&] {
    Turn turn(call.communicator, call.caller, Turn::Kind::kPointToPoint);
    const auto [to, from] = checked_addresses(call, turn);
    Leaves outgoing = leaves_to_read(call, call.operand_count() - 1);
    Receipt receipt;
    const Ticket ticket = call.communicator.mailbox().start(
        turn, channel_of(call), Payload(outgoing.all()), to, from, receipt);
    write_receipt(call, receipt);
    return ticket;
  });
}

void finish_message(const Call& call) {
  finish_request(call, [&](Ticket ticket) {
    Turn turn(call.communicator, call.caller, Turn::Kind::kPointToPoint);
    Leaves incoming = leaves_to_write(call, call.result_count() - 1);
    write_receipt(call, call.communicator.mailbox().finish(turn, ticket, Payload(incoming.all()),
                                                           addresses_of(call).from));
  });
}

// Its operand comes from work that must be done before the next call.
void fence(const Call& /*call*/) {}
bool fence_on_device(const Call& /*call*/, device::Visit& /*visit*/) { return true; }

const Handler<run_message> kMessage("jaxmpi_message");
const Handler<start_message> kMessageStart("jaxmpi_message_start");
const Handler<finish_message> kMessageWait("jaxmpi_message_wait");
const Handler<fence> kFence("jaxmpi_fence", fence_on_device);

}  // namespace
}  // namespace jaxmpi::bindings
