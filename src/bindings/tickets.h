// What the handlers that start and await requests share.
//
// A start's results are its ticket and its receipt. A wait's last operands are the ticket and the
// addresses, and its last result is its receipt. A ticket is a float32, so that JAX carries its
// derivative, which is the ticket of the derivative's request. Under vmap it is repeated.
#pragma once

#include <algorithm>
#include <cstring>

#include "bindings/handler.h"
#include "transport/mailbox.h"

namespace jaxmpi::bindings {

inline void write_receipt(const Call& call, const Receipt& receipt = {}) {
  std::memcpy(call.result(call.result_count() - 1).data, &receipt, sizeof receipt);
}

// A batch of none has nowhere to keep a ticket, and nothing to send.
template <class Start>
void start_request(const Call& call, Start start) {
  const Array ticket = call.result(0);
  write_receipt(call);
  if (ticket.bytes == 0) return;
  std::fill_n(reinterpret_cast<float*>(ticket.data), ticket.bytes / sizeof(float),
              static_cast<float>(start()));
}

template <class Finish>
void finish_request(const Call& call, Finish finish) {
  const Array ticket = call.operand(call.operand_count() - 2);
  write_receipt(call);
  if (ticket.bytes != 0) finish(static_cast<Ticket>(read_as<float>(ticket.data)));
}

}  // namespace jaxmpi::bindings
