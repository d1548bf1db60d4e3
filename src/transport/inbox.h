// The messages that have come to this rank ahead of the call that takes them.
#pragma once

#include <array>
#include <bit>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "mpi/listener.h"
#include "transport/letter.h"
#include "watch/state.h"

namespace jaxmpi {

// The tag of a derivative that is awaited before its own message has come to tell the tag.
inline constexpr int kTagToFollow = kNobody;

// A non-blocking receive.
struct Claim {
  Address from;
  Channel channel;
  std::list<Letter> letter{};  // one, once it is matched

  bool is_arriving() const { return !letter.empty() && !letter.front().is_complete(); }
  bool is_complete() const { return !letter.empty() && letter.front().is_complete(); }
};

// Whether a message that its letter could hold goes as a parcel. That spares each end a copy, and
// costs an MPI call. Over TCP, the receiver pays more for that call than the sender, who alone is
// timed. So the parcel must gain clearly.
using ParcelChoice = Choice<5, 70, 2>;

class Inbox {
 public:
  Inbox(Communicator& communicator, std::optional<Lane> lane);

  Communicator& communicator() const { return communicator_; }
  Lane& lane() { return *lane_; }
  Traffic& traffic(int peer) const { return communicator_.group().traffic[peer]; }
  // Null for collectives, which the watch compares in another way.
  Tally* tally(int peer, Channel channel) const {
    if (channel == Channel::kCollective) return nullptr;
    return &traffic(peer).tallies[is_derivative(channel) ? 1 : 0];
  }
  std::list<Letter>& shelf() { return shelf_; }

  // Gives the letter to the oldest claim that it matches, or else keeps it on the shelf.
  Letter& shelve(const Header& header);

  // These three move something in, and say whether there was anything.
  bool shelve_from_lane(int source);
  bool shelve_from_mpi();
  bool fill(Letter& letter);

  // The halves of `shelve_from_mpi`. A letter that is not shelved is gone at the next look.
  std::optional<Header> header_from_mpi();
  void shelve_mpi_letter(const Header& header);
  const std::byte* mpi_letter_body() const { return mpi_letter_.data() + sizeof(Header); }

  // Until its next letter has come. No claim may be open, and the wait cannot be given up.
  void listen_only_to(int source);

  // Asking MPI is slow beside reading a lane, so while a call spins, it rarely seeks a neighbour's
  // letter there.
  bool is_time_to_ask_mpi(int source, bool spinning);

  // The header of the message that is next from `source`, if its start is what the lane holds.
  std::optional<Header> header_in_lane(int source, const Lane::Message& message);

  // Empty if the spool is full, `reader` cannot see it, or the lane is quicker.
  spool::Block copy_to_spool(int reader, const Payload& payload);

  ParcelChoice& parcel_choice(std::size_t bytes) { return parcel_choices_[std::bit_width(bytes)]; }

  // The memory of the last letter that a blocking call sent.
  Buffer& spare_letter() { return spare_letter_; }

  // Starts to receive the letter's parcel at `to`.
  void fetch(Letter& letter, std::byte* to);
  void count_as_received(const Header& header) const {
    if (Tally* found = tally(header.source, header.contents.channel)) found->received.add(1);
  }

  // A claim must stay where it is until it is matched or withdrawn.
  void add(Claim& claim);
  void withdraw(Claim& claim) { std::erase(claims_, &claim); }
  bool advance(Claim& claim, bool spinning);
  bool is_claimed(const Header& header) { return oldest_claim(header) != claims_.end(); }

  // Whether a message that is not here yet can still come.
  bool has_a_sender(int source) const {
    return source != communicator_.rank() && communicator_.size() > 1;
  }
  [[noreturn]] void refuse_to_wait_for_itself() const;
  void describe_wait(int source, bool matched, LongWait& wait) const;

  void close() { listener_.finish(); }

 private:
  std::span<std::byte> room_for_letter();
  std::vector<Claim*>::iterator oldest_claim(const Header& header);
  void hand_over(std::list<Letter>::iterator letter, Claim& claim);
  bool is_next(int source, const Envelope& envelope) const {
    return envelope.number == static_cast<std::uint32_t>(traffic(source).arrived.get());
  }

  Communicator& communicator_;
  std::optional<Lane> lane_;
  ChunkWriter<90> spool_writer_;
  std::array<ParcelChoice, std::bit_width(kLongestLetterBytes) + 1> parcel_choices_;
  std::list<Letter> shelf_;
  std::vector<Claim*> claims_;    // that no letter has matched
  std::vector<Letter*> filling_;  // by lane index: the letter whose rest is still arriving
  mpi::Listener listener_;
  Buffer mpi_letter_;
  Buffer spare_letter_;
  unsigned fruitless_searches_ = 0;
};

}  // namespace jaxmpi
