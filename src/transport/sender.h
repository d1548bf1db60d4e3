// One outgoing message, moved on a step at a time.
#pragma once

#include <bit>
#include <vector>

#include "kernels/fused_copy.h"
#include "mpi/pieces.h"
#include "transport/inbox.h"
#include "transport/turn.h"

namespace jaxmpi {

class Sender {
 public:
  Sender(Inbox& inbox, Turn& turn, const Payload& payload, Channel channel, Address to, Terms terms)
      : inbox_(inbox), payload_(payload), terms_(terms), shipment_{to.peer} {
    if (to.peer == kNobody) return;
    Traffic& traffic = inbox.traffic(to.peer);
    header_ = {{static_cast<std::uint32_t>(traffic.sent.get()), to.tag, payload.bytes()},
               Contents::of(payload, channel),
               turn.rank()};
    traffic.sent.add(1);
    if (Tally* tally = inbox.tally(to.peer, channel)) {
      tally->sent.add(1);
      tally->last_sent = turn.site();
    }
    if (to.peer == turn.rank()) {
      Letter& letter = inbox.shelve(header_);
      payload.read(0, payload.whole(), letter.cargo.own.reserve(payload.bytes()));
      letter.filled = payload.bytes();
      return;
    }
    lane_index_ = turn.node_local() ? turn.communicator().lane_index(to.peer) : -1;
    state_ = State::kNew;
  }

  bool done() const { return state_ == State::kDone; }
  bool is_in_mpi() const { return state_ == State::kInMpi; }
  int derivative_tag() const { return header_.envelope.derivative_tag(); }

  // Whether the first `bytes` of the input may be overwritten.
  bool is_past(std::size_t bytes) const {
    return done() || shipment_.copy.data() != nullptr || sent_ >= bytes;
  }

  // Whether so much is on its way that the rest can wait for a `relay`.
  bool is_well_past(std::size_t bytes) const {
    return state_ == State::kInLane && sent_ >= bytes + 2 * inbox_.lane().chunk_bytes();
  }

  // Takes the oldest message from `source` of the lane to `to`, and sends the next piece in the
  // chunk that it came in. Says whether it could.
  bool relay(int source, std::byte* to, std::size_t bytes) {
    Lane& lane = inbox_.lane();
    if (state_ != State::kInLane || shipment_.copy.data() != nullptr) return false;
    const std::optional<Run> next = payload_.only_run({sent_, sent_ + bytes});
    std::byte* chunk = lane.chunk_to_pass_on(source, lane_index_);
    if (bytes != room_after(0) || !next || chunk == nullptr) return false;
    copy_and_refill(to, {chunk, next->leaf.input_at(0, next->in_leaf), bytes});
    lane.pass_on(source, lane_index_, label());
    count_as_sent(bytes);
    return true;
  }

  // Copies what is unsent, so that all of the input may be overwritten.
  void let_go_of_input() {
    if (is_past(payload_.bytes())) return;
    payload_.read(0, {sent_, payload_.bytes()}, shipment_.copy.reserve(payload_.bytes()) + sent_);
  }

  // `lane_was_full` remembers, by lane index, whose lanes are not worth waiting for.
  bool advance(const Turn::Wait& waiting, std::vector<bool>& lane_was_full) {
    if (done()) return false;
    if (state_ == State::kInMpi) {
      const bool moved = shipment_.parcel.advance();
      if (shipment_.parcel.done()) {
        state_ = State::kDone;
        inbox_.spare_letter() = std::move(shipment_.letter);
      }
      return moved;
    }
    if (lane_index_ >= 0) {
      if (post()) {
        lane_was_full[lane_index_] = false;
        return true;
      }
      if (state_ == State::kInLane || !inbox_.communicator().has_mpi()) return false;
      // The lane is full of unreceived messages. MPI can hold more.
      if (!lane_was_full[lane_index_] && !waiting.longer_than(kPatience)) return false;
      lane_was_full[lane_index_] = true;
    }
    start_through_mpi();
    return true;
  }

  // Sends without waiting. No message streams through the lane, where it would hold up later ones.
  Shipment send_off() && {
    const bool is_near = lane_index_ >= 0 && inbox_.lane().can_post(lane_index_);
    const bool fits = is_near && payload_.bytes() <= room_after(sizeof(Envelope));
    if (!done() && !(is_near && post_spooled()) && !(fits && post())) start_through_mpi();
    return std::move(shipment_);
  }

 private:
  enum class State : std::uint8_t { kNew, kInLane, kInMpi, kDone };

  template <class Copy>
  void read(Range range, std::byte* to, Copy copy) const {
    if (shipment_.copy.data() == nullptr) {
      payload_.read(0, range, to, copy);
    } else {
      copy(to, shipment_.copy.data() + range.begin, range.size());
    }
  }

  std::size_t room_after(std::size_t header) const {
    return round_down(inbox_.lane().chunk_bytes() - header, kCacheLine);
  }

  bool post() {
    Lane& lane = inbox_.lane();
    std::byte* chunk = lane.can_post(lane_index_) ? lane.try_claim() : nullptr;
    if (chunk == nullptr) return false;
    std::size_t header = 0;
    if (state_ == State::kNew) {
      header = sizeof(Envelope);
      std::memcpy(chunk, &header_.envelope, header);
    }
    const Range range{sent_, std::min(payload_.bytes(), sent_ + room_after(header))};
    lane.writer().write(range.size(), [&](auto copy) { read(range, chunk + header, copy); });
    lane.post(lane_index_, label(), {chunk, header + range.size()}, /*is_only_use=*/true);
    count_as_sent(range.size());
    return true;
  }

  bool post_spooled() {
    spool::Block copy;
    if (terms_.spooled == nullptr) copy = inbox_.copy_to_spool(shipment_.peer, payload_);
    const spool::Block& block = terms_.spooled != nullptr ? *terms_.spooled : copy;
    if (!block) return false;
    const SpoolLetter letter{header_.envelope, block.share()};
    inbox_.lane().post(lane_index_, label(), std::as_bytes(std::span(&letter, 1)),
                       /*is_only_use=*/true);
    count_as_sent(payload_.bytes());
    return true;
  }

  std::uint64_t label() const { return std::bit_cast<std::uint64_t>(header_.contents); }

  void count_as_sent(std::size_t bytes) {
    sent_ += bytes;
    state_ = sent_ == payload_.bytes() ? State::kDone : State::kInLane;
  }

  void start_through_mpi() {
    const std::size_t bytes = payload_.bytes();
    const bool is_remote = inbox_.communicator().lane_index(shipment_.peer) < 0;
    state_ = State::kInMpi;
    shipment_.letter = std::move(inbox_.spare_letter());
    if (bytes <= kShortLetterBytes) return send_in_letter();
    const std::size_t longest = std::min(kLongestLetterBytes, settings.mpi_message_bytes.load());
    if (bytes > longest || !is_remote) return send_in_parcel(is_remote);
    ParcelChoice& choice = inbox_.parcel_choice(bytes);
    const std::uint64_t start = ticks();
    choice.takes_other_way() ? send_in_parcel(is_remote) : send_in_letter();
    choice.finish_turn([&] { return ticks() - start; });
  }

  void send_in_letter() {
    const std::size_t bytes = sizeof header_ + payload_.bytes();
    std::byte* letter = shipment_.letter.reserve(bytes);
    std::memcpy(letter, &header_, sizeof header_);
    read(payload_.whole(), letter + sizeof header_, cache::copy);
    sent_ = payload_.bytes();
    send(letter, bytes, bytes, Communicator::kLetterTag);
  }

  void send_in_parcel(bool is_remote) {
    header_.piece_bytes = static_cast<std::uint32_t>(
        mpi::piece_bytes(payload_.bytes(), terms_.is_answered && is_remote));
    std::byte* letter = shipment_.letter.reserve(sizeof header_);
    std::memcpy(letter, &header_, sizeof header_);
    send(letter, sizeof header_, sizeof header_, Communicator::kLetterTag);
    if (!terms_.is_lent || payload_.leaves().size() > 1) let_go_of_input();
    const std::byte* copy = shipment_.copy.data();
    send(copy != nullptr ? copy : payload_.leaves()[0].input, payload_.bytes(), header_.piece_bytes,
         header_.envelope.parcel_tag());
  }

  void send(const std::byte* data, std::size_t bytes, std::size_t piece_bytes, int tag) {
    shipment_.parcel.start(mpi::library().isend, data, bytes, piece_bytes, shipment_.peer, tag,
                           inbox_.communicator());
  }

  Inbox& inbox_;
  const Payload& payload_;
  Terms terms_;
  Shipment shipment_;
  int lane_index_ = -1;
  State state_ = State::kDone;
  Header header_{};
  std::size_t sent_ = 0;
};

}  // namespace jaxmpi
