#include "base/error.h"
#include "bindings/handler.h"
#include "bindings/leaves.h"
#include "transport/mailbox.h"

namespace jaxmpi::bindings {
namespace {

// Attributes: whether this is a derivative.
// Operands: the arrays to send, then {dest, tag, source, tag}.
// Results: the arrays received, then their {source, tag}.
void run_message(const Call& call) {
  const bool derivative = call.attributes[0] != 0;
  const std::size_t send_count = call.operand_count() - 1;
  const std::size_t receive_count = call.result_count() - 1;
  const std::span<const std::int32_t> addresses = integers(call.operand(send_count));
  const Address to{addresses[0], addresses[1]};
  const Address from{addresses[2], addresses[3]};

  Turn turn(call.communicator, call.caller, Turn::Kind::kPointToPoint);
  if (to.peer != kNobody) turn.checked_rank("dest", to.peer);
  if (from.peer != kNobody && from.peer != kAnySource) turn.checked_rank("source", from.peer);
  for (const int tag : {to.tag, from.tag}) {
    if (tag < 0 && tag != kAnyTag) fail("tag is ", tag, "; it must not be negative");
  }

  Leaves incoming(receive_count);
  for (std::size_t index = 0; index < receive_count; ++index) {
    const Array output = call.result(index);
    incoming[index] = {nullptr, output.data, output.bytes, output.dtype};
    prepare_for_writing(output);
  }
  Leaves outgoing(send_count);
  for (std::size_t index = 0; index < send_count; ++index) {
    const Array input = call.operand(index);
    std::byte* twin = index < receive_count ? incoming[index].output : nullptr;
    outgoing[index] = {input.data, twin, input.bytes, input.dtype};
  }

  const Address sender = call.communicator.mailbox().send_and_receive(
      turn, derivative, Payload(outgoing.all()), to, Payload(incoming.all()), from);
  const std::span<std::int32_t> envelope = integers(call.result(receive_count));
  envelope[0] = sender.peer;
  envelope[1] = sender.tag;
}

const Handler<run_message> kHandler("jaxmpi_message");

}  // namespace
}  // namespace jaxmpi::bindings
