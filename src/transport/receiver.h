// A blocking receive, moved on a step at a time. Where it can, it writes straight to its output.
#pragma once

#include <list>

#include "transport/sender.h"

namespace jaxmpi {

class Receiver {
 public:
  // `sender` is that of the same call. With `in_place`, it reads the memory that we write.
  Receiver(Inbox& inbox, const Payload& payload, Channel channel, Address from, Sender& sender,
           bool in_place)
      : inbox_(inbox),
        communicator_(inbox.communicator()),
        payload_(payload),
        sender_(sender),
        in_place_(in_place),
        from_(from),
        channel_(channel) {
    if (from.peer == kNobody) state_ = State::kZeroing;
  }

  bool done() const { return state_ == State::kDone; }
  bool is_in_mpi() const { return state_ == State::kInMpi; }
  // Says that no request needs a letter meanwhile.
  void let_listen_to_its_source_only() {
    listens_to_one_ = from_.peer >= 0 && communicator_.lane_index(from_.peer) < 0;
  }
  // Whether MPI has a receive of ours, which cannot be taken back.
  bool is_committed() const { return is_in_mpi() || listens_to_one_; }
  // While it is, nobody else may read the lane or ask MPI for letters.
  bool is_in_lane() const { return state_ == State::kInLane; }
  // Whether our next step is likely to do the sender's too.
  bool may_relay() const { return is_in_lane() && sender_.is_well_past(taken_); }
  bool had_long_pieces() const { return found_.piece_bytes > mpi::kShortPieceBytes; }

  void describe(LongWait& wait) const {
    if (done() || from_.peer == kNobody) return;
    inbox_.describe_wait(from_.peer, state_ != State::kSearching, wait);
  }

  bool advance(const Turn::Wait& waiting) {
    switch (state_) {
      case State::kZeroing:
        if (!may_write(payload_.bytes(), waiting)) return false;
        payload_.zero(payload_.whole());
        return finish();
      case State::kSearching:
        return search(waiting);
      case State::kInLane:
        return take(waiting);
      case State::kOnShelf:
      case State::kInMpi:
        return open_letter();
      case State::kDone:
        break;
    }
    return false;
  }

  // A message that does not fit has been consumed by now, so the communicator stays usable.
  Receipt result() const {
    if (from_.peer == kNobody) return {from_};
    if (!fits_) found_.refuse(payload_);
    return found_.receipt();
  }

 private:
  enum class State : std::uint8_t { kZeroing, kSearching, kInLane, kOnShelf, kInMpi, kDone };

  bool finish() {
    state_ = State::kDone;
    return true;
  }

  bool may_write(std::size_t bytes, const Turn::Wait& waiting) {
    if (!in_place_ || sender_.is_past(bytes)) return true;
    // Our sender's peer may itself be waiting for this receive to end.
    if (waiting.longer_than(kPatience)) sender_.let_go_of_input();
    return false;
  }

  bool accept(const Header& header, State next) {
    if (!header.matches(from_, channel_)) return false;
    inbox_.count_as_received(header);
    from_.peer = header.source;
    found_ = header;
    fits_ = header.fits(payload_);
    state_ = next;
    return true;
  }

  bool search(const Turn::Wait& waiting) {
    for (letter_ = inbox_.shelf().begin(); letter_ != inbox_.shelf().end(); ++letter_) {
      if (accept(letter_->header, State::kOnShelf)) return true;
    }
    if (!inbox_.has_a_sender(from_.peer)) inbox_.refuse_to_wait_for_itself();
    if (listens_to_one_) return listen();
    const Topology& topology = communicator_.topology();
    if (from_.peer != kAnySource) {
      if (communicator_.lane_index(from_.peer) >= 0 && search_lane(from_.peer, waiting))
        return true;
    } else {
      for (const int source : topology.members(topology.node())) {
        if (source != topology.rank() && search_lane(source, waiting)) return true;
      }
    }
    return inbox_.is_time_to_ask_mpi(from_.peer, waiting.spinning()) && inbox_.shelve_from_mpi();
  }

  bool listen() {
    inbox_.listen_only_to(from_.peer);
    const std::optional<Header> header = inbox_.header_from_mpi();
    if (!header) return false;
    const bool may_open =
        !header->has_parcel() && (!in_place_ || sender_.is_past(payload_.bytes()));
    if (may_open && accept(*header, State::kDone)) {
      inbox_.traffic(from_.peer).arrived.add(1);
      if (fits_) payload_.write(0, payload_.whole(), inbox_.mpi_letter_body());
    } else {
      inbox_.shelve_mpi_letter(*header);
    }
    return true;
  }

  bool search_lane(int source, const Turn::Wait& waiting) {
    const Lane::Message message = inbox_.lane().peek(communicator_.lane_index(source));
    if (!message) return false;
    const std::optional<Header> header = inbox_.header_in_lane(source, message);
    if (header && !SpoolLetter::is(message.data) && !inbox_.is_claimed(*header) &&
        accept(*header, State::kInLane)) {
      inbox_.traffic(source).arrived.add(1);
      skipped_ = sizeof(Envelope);
      take(waiting);
      return true;
    }
    return inbox_.shelve_from_lane(source) || inbox_.shelve_from_mpi();
  }

  bool take(const Turn::Wait& waiting) {
    const int index = communicator_.lane_index(from_.peer);
    const Lane::Message message = inbox_.lane().peek(index);
    if (!message) return false;
    const std::span<const std::byte> data = message.data.subspan(skipped_);
    const Range range{taken_, taken_ + data.size()};
    if (fits_ && !may_write(range.end, waiting)) return false;
    const std::optional<Run> run = fits_ && skipped_ == 0 ? payload_.only_run(range) : std::nullopt;
    if (!run || !sender_.relay(index, run->leaf.output_at(0, run->in_leaf), run->bytes)) {
      if (fits_) payload_.write(0, range, data.data(), inbox_.lane().copy_for(index));
      inbox_.lane().release(index);
    }
    skipped_ = 0;
    taken_ = range.end;
    return taken_ < found_.envelope.bytes || finish();
  }

  bool open_letter() {
    Letter& letter = *letter_;
    if (in_place_) sender_.let_go_of_input();
    if (letter.header.has_parcel() && !letter.parcel.started() && fits_ &&
        payload_.leaves().size() == 1) {
      inbox_.fetch(letter, payload_.leaves()[0].output);
      state_ = State::kInMpi;
      return true;
    }
    if (!letter.is_complete()) return inbox_.fill(letter);
    if (fits_ && !is_in_mpi()) payload_.write(0, payload_.whole(), letter.cargo.data());
    inbox_.shelf().erase(letter_);
    return finish();
  }

  Inbox& inbox_;
  Communicator& communicator_;
  const Payload& payload_;
  Sender& sender_;
  bool in_place_;
  Address from_;
  Channel channel_;
  Header found_{};
  bool fits_ = false;
  bool listens_to_one_ = false;
  State state_ = State::kSearching;
  std::size_t skipped_ = 0;
  std::size_t taken_ = 0;
  std::list<Letter>::iterator letter_;
};

}  // namespace jaxmpi
