// Tagged point-to-point messages, matched in MPI's order, over shared memory and MPI together.
#pragma once

#include <flat_set>
#include <map>
#include <optional>
#include <vector>

#include "transport/inbox.h"
#include "transport/requests.h"

namespace jaxmpi {

class Mailbox {
 public:
  Mailbox(Communicator& communicator, std::optional<Lane> lane);

  // Sends the inputs of `outgoing` while it receives into the outputs of `incoming`. The payloads
  // may share memory, leaf for leaf.
  Receipt send_and_receive(Turn& turn, Channel channel, const Payload& outgoing, Address to,
                           const Payload& incoming, Address from);

  // The same in two halves. The first copies what it sends, and waits for nobody. The second reads
  // `from` only if the first was given `kTagToFollow`.
  Ticket start(Turn& turn, Channel channel, const Payload& outgoing, Address to, Address from,
               Receipt& receipt);
  Receipt finish(Turn& turn, Ticket ticket, const Payload& incoming, Address from);

  Requests& requests() { return requests_; }

  void close() {
    requests_.close();
    inbox_.close();
  }

 private:
  // Whether a swap with `peer` goes in short pieces. Null unless it is long and leaves the node.
  SwapChoice* choice_of_pieces(int peer, std::size_t bytes);

  Inbox inbox_;
  Requests requests_{inbox_};
  std::vector<bool> lane_was_full_;
  std::map<std::pair<int, std::size_t>, SwapChoice> piece_choices_;
  std::flat_set<int> awaited_;  // peers with a receive started since the last send to them was
};

}  // namespace jaxmpi
