#include "transport/mailbox.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/hash.h"

namespace jaxmpi {
namespace {

// How long a sender waits for its receiver before it takes a slower way that cannot block.
constexpr std::chrono::microseconds kPatience{2000};

template <class T>
T read_as(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

// The MPI calls that carry a parcel.
class Parcel {
 public:
  template <class Function, class Byte>
  void start(const Function& function, Byte* data, std::size_t bytes, int peer, int tag,
             mpi::Handle communicator) {
    const std::size_t step = settings.mpi_message_bytes;
    for (std::size_t at = 0; at < bytes; at += step) {
      function(data + at, static_cast<int>(std::min(step, bytes - at)), mpi::library().byte(), peer,
               tag, communicator, requests_.emplace_back().start());
    }
  }

  // Says whether any call finished.
  bool advance() {
    const std::size_t before = finished_;
    while (!done() && requests_[finished_].done()) ++finished_;
    return finished_ != before;
  }
  bool done() const { return finished_ == requests_.size(); }

 private:
  std::vector<mpi::Request> requests_;
  std::size_t finished_ = 0;
};

}  // namespace

class Mailbox::Sender {
 public:
  Sender(Mailbox& mailbox, Turn& turn, const Payload& payload, bool derivative, Address to)
      : mailbox_(mailbox), payload_(payload), peer_(to.peer) {
    if (peer_ == kNobody) return;
    contents_ = contents_of(payload, derivative);
    Traffic& traffic = mailbox.traffic(peer_);
    envelope_ = {static_cast<std::uint32_t>(traffic.sent.get()), to.tag, payload.bytes()};
    traffic.sent.add(1);
    if (derivative) {
      traffic.derivatives_sent.add(1);
      traffic.last_derivative_sent = turn.site();
    }
    if (peer_ == turn.rank()) {
      Letter& letter = mailbox.shelve(peer_, envelope_, contents_);
      payload.read(0, payload.whole(), letter.data.reserve(payload.bytes()));
      letter.filled = payload.bytes();
      return;
    }
    lane_index_ = turn.node_local() ? mailbox.communicator_.lane_index(peer_) : -1;
    state_ = State::kNew;
  }

  bool done() const { return state_ == State::kDone; }

  bool is_in_mpi() const { return state_ == State::kInMpi; }

  void describe(LongWait& wait) const {
    if (!done()) wait.others.push_back(mailbox_.communicator_.group().members[peer_]);
  }

  // Whether the first `bytes` of the input may be overwritten.
  bool is_past(std::size_t bytes) const {
    return done() || copy_.data() != nullptr || sent_ >= bytes;
  }

  // Copies what is unsent, so that all of the input may be overwritten.
  void let_go_of_input() {
    if (is_past(payload_.bytes())) return;
    payload_.read(0, {sent_, payload_.bytes()}, copy_.reserve(payload_.bytes()) + sent_);
  }

  bool advance(const Turn::Wait& waiting, bool in_place) {
    if (done()) return false;
    if (state_ == State::kInMpi) {
      const bool moved = parcel_.advance();
      if (parcel_.done()) state_ = State::kDone;
      return moved;
    }
    if (lane_index_ >= 0) {
      if (post()) return true;
      if (state_ == State::kInLane) return false;
      // The lane is full of unreceived messages. MPI can hold more.
      if (!mailbox_.lane_was_full_[lane_index_] && !waiting.longer_than(kPatience)) return false;
      mailbox_.lane_was_full_[lane_index_] = true;
    }
    start_through_mpi(in_place);
    return true;
  }

 private:
  enum class State : std::uint8_t { kNew, kInLane, kInMpi, kDone };

  template <class Copy>
  void read(Range range, std::byte* to, Copy copy) const {
    if (copy_.data() == nullptr) {
      payload_.read(0, range, to, copy);
    } else {
      copy(to, copy_.data() + range.begin, range.size());
    }
  }

  bool post() {
    Lane& lane = *mailbox_.lane_;
    std::byte* chunk = lane.can_post(lane_index_) ? lane.try_claim() : nullptr;
    if (chunk == nullptr) return false;
    std::size_t header = 0;
    if (state_ == State::kNew) {
      header = sizeof envelope_;
      std::memcpy(chunk, &envelope_, header);
      mailbox_.lane_was_full_[lane_index_] = false;
    }
    const std::size_t room = round_down(lane.chunk_bytes() - header, kCacheLine);
    const Range range{sent_, std::min(payload_.bytes(), sent_ + room)};
    lane.writer().write(range.size(), [&](auto copy) { read(range, chunk + header, copy); });
    lane.post(lane_index_, std::bit_cast<std::uint64_t>(contents_), {chunk, header + range.size()});
    sent_ = range.end;
    state_ = sent_ == payload_.bytes() ? State::kDone : State::kInLane;
    return true;
  }

  void start_through_mpi(bool in_place) {
    Communicator& communicator = mailbox_.communicator_;
    const auto send = [&](const std::byte* data, std::size_t bytes, int tag) {
      parcel_.start(mpi::library().isend, data, bytes, peer_, communicator.mpi_tag(tag),
                    communicator.everyone());
    };
    const MpiHeader header{envelope_, contents_, communicator.rank()};
    std::byte* letter = communicator.staging(0).reserve(sizeof header + kMpiLetterBytes);
    std::memcpy(letter, &header, sizeof header);
    if (payload_.bytes() <= kMpiLetterBytes) {
      read(payload_.whole(), letter + sizeof header, cache::copy);
      sent_ = payload_.bytes();
      send(letter, sizeof header + sent_, Communicator::kLetterTag);
    } else {
      send(letter, sizeof header, Communicator::kLetterTag);
      if (in_place || payload_.leaves().size() > 1) let_go_of_input();
      send(copy_.data() != nullptr ? copy_.data() : payload_.leaves()[0].input, payload_.bytes(),
           parcel_tag(envelope_));
    }
    state_ = State::kInMpi;
  }

  Mailbox& mailbox_;
  const Payload& payload_;
  int peer_;
  int lane_index_ = -1;
  State state_ = State::kDone;
  Envelope envelope_{};
  Contents contents_{};
  std::size_t sent_ = 0;
  Buffer copy_;
  Parcel parcel_;
};

class Mailbox::Receiver {
 public:
  Receiver(Mailbox& mailbox, const Payload& payload, bool derivative, Address from,
           Sender* overlaps)
      : mailbox_(mailbox),
        communicator_(mailbox.communicator_),
        payload_(payload),
        overlaps_(overlaps),
        from_(from),
        expected_(contents_of(payload, derivative)) {
    if (from.peer == kNobody) state_ = State::kZeroing;
  }

  bool done() const { return state_ == State::kDone; }

  bool is_in_mpi() const { return state_ == State::kInMpi; }

  void describe(LongWait& wait) const {
    if (done() || from_.peer == kNobody) return;
    const std::vector<int>& members = communicator_.group().members;
    wait.senders = from_.peer == kAnySource ? members : std::vector{members[from_.peer]};
    std::erase(wait.senders, members[communicator_.rank()]);
    wait.may_end_unseen |= state_ != State::kSearching;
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
        return open_letter();
      case State::kInMpi:
        if (!parcel_.advance()) return false;
        return !parcel_.done() || open_letter();
      case State::kDone:
        break;
    }
    return false;
  }

  // A message that does not fit has been consumed by now, so the communicator stays usable.
  Address result() const {
    if (from_.peer == kNobody || fits()) return from_;
    const auto describe = [](Contents contents, std::size_t bytes) {
      std::ostringstream text;
      if (contents.leaf_count == 1) {
        text << bytes / size_of(contents.first_dtype) << " elements of "
             << name_of(contents.first_dtype);
      } else {
        text << contents.leaf_count << " arrays, " << bytes << " bytes in all";
      }
      return text.str();
    };
    fail("the message from rank ", from_.peer, " differs from `like` in size or dtype: it holds ",
         describe(found_, found_bytes_), ", and `like` has ",
         describe(expected_, payload_.bytes()));
  }

 private:
  enum class State : std::uint8_t { kZeroing, kSearching, kInLane, kOnShelf, kInMpi, kDone };

  bool fits() const { return found_ == expected_ && found_bytes_ == payload_.bytes(); }

  bool finish() {
    state_ = State::kDone;
    return true;
  }

  bool may_write(std::size_t bytes, const Turn::Wait& waiting) {
    if (overlaps_ == nullptr || overlaps_->is_past(bytes)) return true;
    // Our sender's peer may itself be waiting for this receive to end.
    if (waiting.longer_than(kPatience)) overlaps_->let_go_of_input();
    return false;
  }

  bool accept(int source, const Envelope& envelope, Contents contents, State next) {
    if ((from_.peer != kAnySource && from_.peer != source) ||
        (from_.tag != kAnyTag && envelope.tag != kAnyTag && from_.tag != envelope.tag) ||
        contents.derivative != expected_.derivative) {
      return false;
    }
    if (contents.derivative) mailbox_.traffic(source).derivatives_received.add(1);
    from_ = {source, envelope.tag};
    found_ = contents;
    found_bytes_ = envelope.bytes;
    state_ = next;
    return true;
  }

  bool search(const Turn::Wait& waiting) {
    for (letter_ = mailbox_.shelf_.begin(); letter_ != mailbox_.shelf_.end(); ++letter_) {
      if (accept(letter_->source, letter_->envelope, letter_->contents, State::kOnShelf))
        return true;
    }
    if (from_.peer == communicator_.rank() || communicator_.size() == 1) {
      fail("rank ", communicator_.rank(), " is receiving from itself, and has sent itself nothing ",
           "that matches");
    }
    const Topology& topology = communicator_.topology();
    bool may_be_remote = topology.node_count() > 1;
    if (from_.peer != kAnySource) {
      may_be_remote = communicator_.lane_index(from_.peer) < 0;
      if (!may_be_remote && search_lane(from_.peer, waiting)) return true;
    } else {
      for (const int source : topology.members(topology.node())) {
        if (source != topology.rank() && search_lane(source, waiting)) return true;
      }
    }
    // Asking MPI is slow beside reading a lane, so a neighbour's letter is rarely sought there.
    const bool ask_mpi = may_be_remote || !settings.node_local || !waiting.spinning() ||
                         ++fruitless_searches_ % 64 == 0;
    return ask_mpi && mailbox_.shelve_from_mpi();
  }

  bool search_lane(int source, const Turn::Wait& waiting) {
    const int index = communicator_.lane_index(source);
    const Lane::Message message = mailbox_.lane_->peek(index);
    if (!message) return false;
    if (mailbox_.filling_[index] == nullptr) {
      const auto envelope = read_as<Envelope>(message.data.data());
      if (!mailbox_.is_next(source, envelope)) return mailbox_.shelve_from_mpi();
      if (accept(source, envelope, std::bit_cast<Contents>(message.label), State::kInLane)) {
        mailbox_.traffic(source).arrived.add(1);
        header_ = sizeof envelope;
        take(waiting);
        return true;
      }
    }
    return mailbox_.shelve_from_lane(source);
  }

  bool take(const Turn::Wait& waiting) {
    const int index = communicator_.lane_index(from_.peer);
    const Lane::Message message = mailbox_.lane_->peek(index);
    if (!message) return false;
    const std::span<const std::byte> data = message.data.subspan(header_);
    const Range range{taken_, taken_ + data.size()};
    if (fits()) {
      if (!may_write(range.end, waiting)) return false;
      payload_.write(0, range, data.data());
    }
    mailbox_.lane_->release(index);
    header_ = 0;
    taken_ = range.end;
    return taken_ < found_bytes_ || finish();
  }

  bool open_letter() {
    Letter& letter = *letter_;
    if (overlaps_ != nullptr) overlaps_->let_go_of_input();
    const bool direct = letter.has_parcel && fits() && payload_.leaves().size() == 1;
    if (letter.has_parcel && state_ == State::kOnShelf) {
      std::byte* to = direct ? payload_.leaves()[0].output : letter.data.reserve(found_bytes_);
      parcel_.start(mpi::library().irecv, to, found_bytes_, from_.peer,
                    communicator_.mpi_tag(parcel_tag(letter.envelope)), communicator_.everyone());
      state_ = State::kInMpi;
      return true;
    }
    if (!letter.has_parcel && letter.filled < found_bytes_) {
      return mailbox_.shelve_from_lane(from_.peer);
    }
    if (fits() && !direct) payload_.write(0, payload_.whole(), letter.data.data());
    mailbox_.shelf_.erase(letter_);
    return finish();
  }

  Mailbox& mailbox_;
  Communicator& communicator_;
  const Payload& payload_;
  Sender* overlaps_;  // the sender, if it reads the memory that we write
  Address from_;
  Contents expected_;
  Contents found_{};
  std::size_t found_bytes_ = 0;
  State state_ = State::kSearching;
  unsigned fruitless_searches_ = 0;
  std::size_t header_ = 0;
  std::size_t taken_ = 0;
  std::list<Letter>::iterator letter_;
  Parcel parcel_;
};

Mailbox::Mailbox(Communicator& communicator, std::optional<Lane> lane)
    : communicator_(communicator),
      lane_(std::move(lane)),
      filling_(communicator.topology().node_size()),
      lane_was_full_(communicator.topology().node_size()) {}

Address Mailbox::send_and_receive(Turn& turn, bool derivative, const Payload& outgoing, Address to,
                                  const Payload& incoming, Address from) {
  const bool in_place =
      std::any_of(outgoing.leaves().begin(), outgoing.leaves().end(),
                  [](const Leaf& leaf) { return leaf.bytes != 0 && leaf.input == leaf.output; });
  Sender sender(*this, turn, outgoing, derivative, to);
  Receiver receiver(*this, incoming, derivative, from, in_place ? &sender : nullptr);
  for (Turn::Wait waiting(turn); !sender.done() || !receiver.done();) {
    const bool sent = sender.advance(waiting, in_place);
    const bool received = receiver.advance(waiting);
    if (sent || received) {
      waiting.restart();
      continue;
    }
    if (sender.is_in_mpi() || receiver.is_in_mpi()) turn.lend_arrays_to_mpi();
    waiting.pause([&](LongWait& wait) {
      sender.describe(wait);
      receiver.describe(wait);
    });
  }
  return receiver.result();
}

Mailbox::Contents Mailbox::contents_of(const Payload& payload, bool derivative) {
  std::uint64_t hash = 0;
  for (const Leaf& leaf : payload.leaves())
    hash = mix(hash, leaf.bytes * 32 + index_of(leaf.dtype));
  const Dtype first = payload.leaves().empty() ? Dtype::kUint8 : payload.leaves()[0].dtype;
  return {static_cast<std::uint32_t>(hash), static_cast<std::uint16_t>(payload.leaves().size()),
          first, derivative};
}

int Mailbox::parcel_tag(const Envelope& envelope) {
  constexpr std::uint32_t kTags = 32000;  // every MPI has this many
  return static_cast<int>(Communicator::kFirstParcelTag + envelope.number % kTags);
}

Mailbox::Letter& Mailbox::shelve(int source, const Envelope& envelope, Contents contents) {
  traffic(source).arrived.add(1);
  return shelf_.emplace_back(Letter{source, envelope, contents});
}

bool Mailbox::shelve_from_lane(int source) {
  const int index = communicator_.lane_index(source);
  const Lane::Message message = lane_->peek(index);
  if (!message) return false;
  std::span<const std::byte> data = message.data;
  Letter*& letter = filling_[index];
  if (letter == nullptr) {
    letter =
        &shelve(source, read_as<Envelope>(data.data()), std::bit_cast<Contents>(message.label));
    letter->data.reserve(letter->envelope.bytes);
    data = data.subspan(sizeof(Envelope));
  }
  std::memcpy(letter->data.data() + letter->filled, data.data(), data.size());
  letter->filled += data.size();
  if (letter->filled == letter->envelope.bytes) letter = nullptr;
  lane_->release(index);
  return true;
}

bool Mailbox::shelve_from_mpi() {
  if (communicator_.everyone().value == 0) return false;
  constexpr int kCapacity = sizeof(MpiHeader) + kMpiLetterBytes;
  if (!awaiting_mpi_letter_) {
    const mpi::Library& mpi = mpi::library();
    mpi.irecv(mpi_letter_.reserve(kCapacity), kCapacity, mpi.byte(), mpi.abi.any_source,
              communicator_.mpi_tag(Communicator::kLetterTag), communicator_.everyone(),
              next_mpi_letter_.start());
  }
  awaiting_mpi_letter_ = !next_mpi_letter_.done();
  if (awaiting_mpi_letter_) return false;

  const auto header = read_as<MpiHeader>(mpi_letter_.data());
  const auto source = static_cast<int>(header.source);
  // Whatever the source sent earlier is already in the lane.
  while (!is_next(source, header.envelope)) shelve_from_lane(source);
  Letter& letter = shelve(source, header.envelope, header.contents);
  letter.has_parcel = header.envelope.bytes > kMpiLetterBytes;
  if (!letter.has_parcel) {
    letter.filled = header.envelope.bytes;
    std::memcpy(letter.data.reserve(letter.filled), mpi_letter_.data() + sizeof header,
                letter.filled);
  }
  return true;
}

}  // namespace jaxmpi
