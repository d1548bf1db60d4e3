#include "transport/inbox.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace jaxmpi {

Inbox::Inbox(Communicator& communicator, std::optional<Lane> lane)
    : communicator_(communicator),
      lane_(std::move(lane)),
      filling_(communicator.topology().node_size()) {}

Letter& Inbox::shelve(const Header& header) {
  Letter& letter = shelf_.emplace_back(Letter{header});
  traffic(letter.source()).arrived.add(1);
  if (const auto claim = oldest_claim(header); claim != claims_.end()) {
    hand_over(std::prev(shelf_.end()), **claim);
    claims_.erase(claim);
  }
  return letter;
}

std::optional<Header> Inbox::header_in_lane(int source, const Lane::Message& message) {
  if (filling_[communicator_.lane_index(source)] != nullptr) return std::nullopt;
  const auto envelope = read_as<Envelope>(message.data.data());
  if (!is_next(source, envelope)) return std::nullopt;
  return Header{envelope, std::bit_cast<Contents>(message.label), source};
}

bool Inbox::shelve_from_lane(int source) {
  const int index = communicator_.lane_index(source);
  const Lane::Message message = lane_->peek(index);
  if (!message) return false;
  std::span<const std::byte> data = message.data;
  Letter*& letter = filling_[index];
  if (letter == nullptr) {
    const std::optional<Header> header = header_in_lane(source, message);
    if (!header) return false;  // an earlier one is coming through MPI
    letter = &shelve(*header);
    if (SpoolLetter::is(data)) {
      letter->cargo.spooled = spool::Block::take_over(communicator_.spools()[index],
                                                      read_as<SpoolLetter>(data.data()).place);
      letter->filled = letter->bytes();
    } else {
      letter->cargo.own.reserve(letter->bytes());
      data = data.subspan(sizeof(Envelope));
    }
  }
  if (!letter->cargo.spooled) {
    cache::copy(letter->cargo.data() + letter->filled, data.data(), data.size());
    letter->filled += data.size();
  }
  if (letter->is_complete()) letter = nullptr;
  lane_->release(index);
  return true;
}

std::span<std::byte> Inbox::room_for_letter() {
  constexpr std::size_t kBytes = sizeof(Header) + kLongestLetterBytes;
  return {mpi_letter_.reserve(kBytes), kBytes};
}

void Inbox::listen_only_to(int source) {
  listener_.expect(source, room_for_letter(), communicator_.mpi_tag(Communicator::kLetterTag),
                   communicator_.everyone());
}

std::optional<Header> Inbox::header_from_mpi() {
  if (!communicator_.has_mpi()) return std::nullopt;
  const int tag = communicator_.mpi_tag(Communicator::kLetterTag);
  if (!listener_.poll(room_for_letter(), tag, communicator_.everyone())) return std::nullopt;
  return read_as<Header>(mpi_letter_.data());
}

bool Inbox::shelve_from_mpi() {
  const std::optional<Header> header = header_from_mpi();
  if (header) shelve_mpi_letter(*header);
  return header.has_value();
}

void Inbox::shelve_mpi_letter(const Header& header) {
  const int source = header.source;
  // Whatever the source sent earlier is already in the lane.
  while (!is_next(source, header.envelope)) shelve_from_lane(source);
  Letter& letter = shelve(header);
  if (letter.header.has_parcel()) return;
  letter.filled = letter.bytes();
  if (letter.filled > kLongestLetterBytes / 4) {
    letter.cargo = {.own = std::move(mpi_letter_), .start_in_own = sizeof header};
  } else {
    std::memcpy(letter.cargo.own.reserve(letter.filled), mpi_letter_body(), letter.filled);
  }
}

bool Inbox::is_time_to_ask_mpi(int source, bool spinning) {
  const bool may_be_remote = source == kAnySource ? communicator_.topology().node_count() > 1
                                                  : communicator_.lane_index(source) < 0;
  return may_be_remote || !settings.node_local || !spinning || ++fruitless_searches_ % 64 == 0;
}

spool::Block Inbox::copy_to_spool(int reader, const Payload& payload) {
  const bool can_read = settings.node_local && !communicator_.spools().empty() &&
                        reader != communicator_.rank() && communicator_.lane_index(reader) >= 0;
  if (!can_read || sizeof(Envelope) + payload.bytes() <= lane_->inline_bytes()) return {};
  spool::Block block = spool::Block::allocate(payload.bytes());
  if (block) {
    spool_writer_.write(payload.bytes(),
                        [&](auto copy) { payload.read(0, payload.whole(), block.data(), copy); });
  }
  return block;
}

void Inbox::fetch(Letter& letter, std::byte* to) {
  communicator_.group().parcels_begun.add(1);
  letter.parcel.start(mpi::library().irecv, to, letter.bytes(), letter.header.piece_bytes,
                      letter.source(), letter.header.envelope.parcel_tag(), communicator_);
}

bool Inbox::fill(Letter& letter) {
  if (letter.is_complete()) return false;
  if (!letter.header.has_parcel()) return shelve_from_lane(letter.source());
  if (!letter.parcel.started()) {
    fetch(letter, letter.cargo.own.reserve(letter.bytes()));
    return true;
  }
  if (!letter.parcel.advance()) return false;
  if (letter.parcel.done()) {
    letter.filled = letter.bytes();
    communicator_.group().parcels_ended.add(1);
  }
  return true;
}

std::vector<Claim*>::iterator Inbox::oldest_claim(const Header& header) {
  return std::find_if(claims_.begin(), claims_.end(), [&](const Claim* claim) {
    return header.matches(claim->from, claim->channel);
  });
}

void Inbox::hand_over(std::list<Letter>::iterator letter, Claim& claim) {
  count_as_received(letter->header);
  claim.letter.splice(claim.letter.end(), shelf_, letter);
}

void Inbox::add(Claim& claim) {
  if (claim.from.tag == kTagToFollow) return;
  const auto letter = std::find_if(shelf_.begin(), shelf_.end(), [&](const Letter& waiting) {
    return waiting.header.matches(claim.from, claim.channel);
  });
  letter == shelf_.end() ? claims_.push_back(&claim) : hand_over(letter, claim);
}

bool Inbox::advance(Claim& claim, bool spinning) {
  if (!claim.letter.empty()) return fill(claim.letter.front());
  bool moved = false;
  const Topology& topology = communicator_.topology();
  const std::span<const int> sources = claim.from.peer == kAnySource
                                           ? topology.members(topology.node())
                                           : std::span<const int>(&claim.from.peer, 1);
  for (const int source : sources) {
    if (source == topology.rank() || communicator_.lane_index(source) < 0) continue;
    moved |= shelve_from_lane(source);
  }
  if (claim.from.tag == kTagToFollow) {
    // Any derivative may turn out to be ours, and its sender may wait until it is taken.
    for (Letter& letter : shelf_) {
      if (is_derivative(letter.header.contents.channel)) moved |= fill(letter);
    }
  }
  return moved || (is_time_to_ask_mpi(claim.from.peer, spinning) && shelve_from_mpi());
}

void Inbox::refuse_to_wait_for_itself() const {
  fail("rank ", communicator_.rank(), " is receiving from itself, and has sent itself nothing ",
       "that matches");
}

void Inbox::describe_wait(int source, bool matched, LongWait& wait) const {
  const std::vector<int>& members = communicator_.group().members;
  wait.senders = source == kAnySource ? members : std::vector{members[source]};
  std::erase(wait.senders, members[communicator_.rank()]);
  wait.may_end_unseen |= matched;
}

}  // namespace jaxmpi
