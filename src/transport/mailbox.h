// Tagged point-to-point messages, matched in MPI's order, over shared memory and MPI together.
//
// A message is a letter, which holds its envelope and its first bytes, and then the rest. Within a
// node all of it streams through a lane. To other nodes, and when unreceived messages have filled
// the lane, the letter is one MPI message and the rest is a parcel that follows under its own tag.
// Letters are numbered for each pair of ranks, so the two routes keep one order.
#pragma once

#include <cstdint>
#include <limits>
#include <list>
#include <optional>
#include <vector>

#include "transport/payload.h"
#include "transport/turn.h"

namespace jaxmpi {

// Far from -1, so that an off-by-one rank is an error and not a wildcard.
inline constexpr int kNobody = std::numeric_limits<int>::min() + 1;
inline constexpr int kAnySource = kNobody + 1;
inline constexpr int kAnyTag = kNobody + 2;  // on a send, it matches a receive of any tag

struct Address {
  int peer = kNobody;
  int tag = kAnyTag;
};

class Mailbox {
 public:
  Mailbox(Communicator& communicator, std::optional<Lane> lane);

  // Sends the inputs of `outgoing` while it receives into the outputs of `incoming`, and says where
  // that came from. Derivatives match only derivatives. The payloads may share memory, leaf for
  // leaf.
  Address send_and_receive(Turn& turn, bool derivative, const Payload& outgoing, Address to,
                           const Payload& incoming, Address from);

  void close() { next_mpi_letter_.cancel(); }

 private:
  class Sender;
  class Receiver;

  struct Envelope {
    std::uint32_t number;
    std::int32_t tag;
    std::uint64_t bytes;
  };

  // The dtypes and sizes of a message's leaves. In a lane, it is the label.
  struct Contents {
    std::uint32_t hash;
    std::uint16_t leaf_count;
    Dtype first_dtype;
    bool derivative;

    bool operator==(const Contents&) const = default;
  };

  struct MpiHeader {
    Envelope envelope;
    Contents contents;
    std::int64_t source;
  };
  static constexpr std::size_t kMpiLetterBytes = 4000;  // below the usual limits for eager sends

  // A message that came before its receive.
  struct Letter {
    int source;
    Envelope envelope;
    Contents contents;
    bool has_parcel = false;
    Buffer data{};
    std::size_t filled = 0;
  };

  static Contents contents_of(const Payload& payload, bool derivative);
  static int parcel_tag(const Envelope& envelope);

  Traffic& traffic(int peer) const { return communicator_.group().traffic[peer]; }
  bool is_next(int source, const Envelope& envelope) const {
    return envelope.number == static_cast<std::uint32_t>(traffic(source).arrived.get());
  }

  Letter& shelve(int source, const Envelope& envelope, Contents contents);
  bool shelve_from_lane(int source);
  bool shelve_from_mpi();

  Communicator& communicator_;
  std::optional<Lane> lane_;
  std::list<Letter> shelf_;
  std::vector<Letter*> filling_;  // by lane index: the shelved letter whose rest is still arriving
  std::vector<bool> lane_was_full_;  // by lane index
  mpi::Request next_mpi_letter_;
  bool awaiting_mpi_letter_ = false;
  Buffer mpi_letter_;
};

}  // namespace jaxmpi
