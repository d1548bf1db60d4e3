// What a point-to-point message is made of.
//
// A message is a letter, which holds its envelope and its first bytes, and then the rest. Within a
// node all of it streams through a lane, or the letter says where it lies in the sender's spool. To
// other nodes, and when the lane cannot take it, the letter is one MPI message and the rest is a
// parcel that follows under its own tag. Letters are numbered for each pair of ranks, so the two
// routes keep one order.
#pragma once

#include <chrono>
#include <cstdint>
#include <limits>
#include <vector>

#include "mpi/pieces.h"
#include "transport/communicator.h"
#include "transport/payload.h"
#include "transport/spool.h"

namespace jaxmpi {

// Far from -1, so that an off-by-one rank is an error and not a wildcard.
inline constexpr int kNobody = std::numeric_limits<int>::min() + 1;
inline constexpr int kAnySource = kNobody + 1;
inline constexpr int kAnyTag = kNobody + 2;  // on a send, it matches a receive of any tag

// How long a sender waits for its receiver before it takes a slower way that cannot block.
inline constexpr std::chrono::microseconds kPatience{2000};
inline constexpr std::size_t kShortLetterBytes = 4000;  // below the usual limits for eager sends
inline constexpr std::size_t kLongestLetterBytes = mpi::kShortPieceBytes;

// A message matches only a receive on its own channel. A derivative's tag is the number of the
// message that it derives from. Each direction counts for itself, so a cotangent, which goes
// against its message, may have the tag of another message's tangent.
enum class Channel : std::uint8_t { kUser, kTransposedUser, kTangent, kCotangent, kCollective };

constexpr bool is_derivative(Channel channel) {
  return channel != Channel::kUser && channel != Channel::kCollective;
}

struct Address {
  int peer = kNobody;
  int tag = kAnyTag;
};

// What a sender may count on.
struct Terms {
  bool is_lent = false;      // the input stays as it is until MPI has sent it, so it needs no copy
  bool is_answered = false;  // it also receives from that peer, so it cannot run far ahead
  const spool::Block* spooled = nullptr;  // the input is this block
};

struct Envelope {
  std::uint32_t number;
  std::int32_t tag;
  std::uint64_t bytes;

  int parcel_tag() const {
    constexpr std::uint32_t kTags = 32000;  // every MPI has this many
    return static_cast<int>(Communicator::kFirstParcelTag + number % kTags);
  }
  // Both ends know it, so a derivative finds its place whatever the order in which they ask.
  int derivative_tag() const { return static_cast<int>(number % (1U << 31U)); }
};

// It is shorter than the first part of a message that streams.
struct SpoolLetter {
  Envelope envelope;
  spool::Block::Place place;

  static bool is(std::span<const std::byte> start) {
    return start.size() == sizeof(SpoolLetter) &&
           read_as<Envelope>(start.data()).bytes > sizeof place;
  }
};

// What a call learns of its messages.
struct Receipt {
  Address from;
  int received_derivative_tag = 0;
  int sent_derivative_tag = 0;
};

// The dtypes and sizes of a message's leaves. In a lane, it is the label.
struct Contents {
  std::uint32_t hash;
  std::uint16_t leaf_count;
  Dtype first_dtype;
  Channel channel;

  static Contents of(const Payload& payload, Channel channel);
  bool operator==(const Contents&) const = default;
};

struct Header {
  Envelope envelope;
  Contents contents;
  std::int32_t source;
  std::uint32_t piece_bytes = 0;  // of its parcel, or 0 if the letter holds everything

  bool has_parcel() const { return piece_bytes != 0; }
  bool matches(Address from, Channel channel) const {
    return (from.peer == kAnySource || from.peer == source) && contents.channel == channel &&
           (from.tag == kAnyTag || envelope.tag == kAnyTag || from.tag == envelope.tag);
  }
  bool fits(const Payload& payload) const {
    return contents == Contents::of(payload, contents.channel) && envelope.bytes == payload.bytes();
  }
  [[noreturn]] void refuse(const Payload& like) const;
  Receipt receipt() const { return {{source, envelope.tag}, envelope.derivative_tag()}; }
};

// MPI calls that belong together.
class Parcel {
 public:
  template <class Function, class Byte>
  void start(const Function& function, Byte* data, std::size_t bytes, std::size_t step, int peer,
             int tag, const Communicator& communicator) {
    for (std::size_t at = 0; at < bytes; at += step) {
      function(data + at, static_cast<int>(std::min(step, bytes - at)), mpi::library().byte(), peer,
               communicator.mpi_tag(tag), communicator.everyone(), new_request());
    }
  }
  void* new_request() { return requests_.emplace_back().start(); }

  // Says whether any call finished.
  bool advance() {
    const std::size_t before = finished_;
    while (!done() && requests_[finished_].done()) ++finished_;
    return finished_ != before;
  }
  bool started() const { return !requests_.empty(); }
  bool done() const { return finished_ == requests_.size(); }

 private:
  std::vector<mpi::Request> requests_;
  std::size_t finished_ = 0;
};

// The memory of a message.
struct Cargo {
  spool::Block spooled{};
  Buffer own{};  // if it has no block
  std::size_t start_in_own = 0;

  std::byte* data() const { return spooled ? spooled.data() : own.data() + start_in_own; }
};

// A message that is kept until its receive takes it.
struct Letter {
  Header header;
  Cargo cargo{};
  std::size_t filled = 0;
  Parcel parcel{};

  int source() const { return header.source; }
  std::size_t bytes() const { return header.envelope.bytes; }
  bool is_complete() const { return filled == bytes(); }
};

// A message that MPI is sending, and the memory that it reads.
struct Shipment {
  int peer = kNobody;
  Buffer letter{};
  Buffer copy{};
  Parcel parcel{};
};

}  // namespace jaxmpi
