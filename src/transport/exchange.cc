#include "transport/exchange.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "mpi/pieces.h"
#include "transport/mailbox.h"

namespace jaxmpi {
namespace {

// Through MPI, the first piece follows the call's label, and one is packed while another travels.
constexpr std::size_t kHeaderBytes = 16;

struct Stream {
  std::size_t index;  // in the caller's list
  int peer;
  int lane_index;
  bool sending;
  bool scattered;
  bool is_one_run;  // in the caller's arrays
  Range whole;
  std::size_t step;
  std::size_t pieces = whole.piece_count(step);
  std::size_t in_flight =
      step <= mpi::kShortPieceBytes ? mpi::kShortPiecesInFlight : mpi::kLongPiecesInFlight;
  std::size_t started = 0;
  std::size_t finished = 0;
  std::byte* staging = nullptr;
  std::array<mpi::Request, mpi::kShortPiecesInFlight> requests{};

  bool is_direct(std::size_t piece) const { return is_one_run && piece > 0; }
  std::size_t stride() const { return kHeaderBytes + round_up(whole.piece(0, step).size(), 16); }
  std::size_t staging_bytes() const {
    return lane_index >= 0 ? 0 : stride() * std::min(pieces, in_flight);
  }
  std::byte* staged(std::size_t piece) const {
    return staging + piece % in_flight * stride() + kHeaderBytes;
  }
};

std::size_t mpi_step(const Transfer& transfer, std::span<const Transfer> other_way) {
  // With many peers, messages are shorter than this, and cutting them would only add to their
  // number.
  const bool is_answered = transfer.bytes > 2 * mpi::kShortPieceBytes &&
                           std::ranges::contains(other_way, transfer.peer, &Transfer::peer);
  const std::size_t step =
      std::min(mpi::kLongPieceBytes, mpi::piece_bytes(transfer.bytes, is_answered));
  return round_down(step, kCacheLine);
}

class Exchange {
 public:
  Exchange(Turn& turn, Packer& packer)
      : turn_(turn), communicator_(turn.communicator()), packer_(packer) {}

  // Each moves at most one piece on, and says whether it did.
  bool open(Stream& stream) {
    return stream.lane_index < 0 ? start_through_mpi(stream) : stream.sending && post(stream);
  }

  bool advance(Stream& stream) {
    if (stream.finished == stream.pieces) return false;
    if (stream.lane_index < 0) return start_through_mpi(stream) || finish_through_mpi(stream);
    return stream.sending ? post(stream) : take(stream);
  }

 private:
  // Short accesses to lines that another core holds each wait for it, whereas one long copy
  // streams. So scattered pieces pass through memory of our own.
  static std::span<std::byte> private_room(std::size_t bytes) {
    thread_local Buffer room;
    return {room.reserve(bytes), bytes};
  }

  bool post(Stream& stream) {
    Lane& lane = communicator_.lane();
    std::byte* chunk = lane.can_post(stream.lane_index) ? lane.try_claim() : nullptr;
    if (chunk == nullptr) return false;
    const Range range = stream.whole.piece(stream.finished++, stream.step);
    const auto pack = [&](auto piece) { packer_.pack(stream.index, range.begin, piece); };
    if (stream.scattered) {
      const std::span<std::byte> room = private_room(range.size());
      pack(room);
      lane.writer().write(room.size(), [&](auto copy) { copy(chunk, room.data(), room.size()); });
    } else {
      lane.writer().make({chunk, range.size()}, pack);
    }
    lane.post(stream.lane_index, turn_.label(), {chunk, range.size()}, /*is_only_use=*/true);
    return true;
  }

  bool take(Stream& stream) {
    Lane& lane = communicator_.lane();
    const Lane::Message message = lane.peek(stream.lane_index);
    if (!message) return false;
    turn_.expect_label(stream.peer, message.label);
    std::span<const std::byte> piece = message.data;
    if (stream.scattered) {
      const std::span<std::byte> room = private_room(piece.size());
      lane.copy_for(stream.lane_index)(room.data(), piece.data(), piece.size());
      piece = room;
    }
    packer_.unpack(stream.index, stream.finished++ * stream.step, piece);
    lane.release(stream.lane_index);
    return true;
  }

  bool start_through_mpi(Stream& stream) {
    if (stream.started == std::min(stream.pieces, stream.finished + stream.in_flight)) return false;
    const std::size_t piece = stream.started++;
    const Range range = stream.whole.piece(piece, stream.step);
    const std::size_t header = piece == 0 ? kHeaderBytes : 0;
    const auto start = [&](const auto& function, auto* data) {
      function(data - header, static_cast<int>(header + range.size()), mpi::library().byte(),
               stream.peer, Communicator::exchange_tag(turn_.label()), communicator_.everyone(),
               stream.requests[piece % stream.in_flight].start());
    };
    const std::size_t index = stream.index;
    if (stream.is_direct(piece)) {
      turn_.lend_arrays();
      stream.sending ? start(mpi::library().isend, packer_.sent_from(index) + range.begin)
                     : start(mpi::library().irecv, packer_.received_at(index) + range.begin);
    } else if (std::byte* staged = stream.staged(piece); stream.sending) {
      const std::array<std::uint64_t, 2> label{turn_.label(), 0};
      std::memcpy(staged - header, label.data(), header);
      packer_.pack(index, range.begin, {staged, range.size()});
      start(mpi::library().isend, staged);
    } else {
      start(mpi::library().irecv, staged);
    }
    return true;
  }

  bool finish_through_mpi(Stream& stream) {
    if (!stream.requests[stream.finished % stream.in_flight].done()) return false;
    const std::size_t piece = stream.finished++;
    if (stream.sending || stream.is_direct(piece)) return true;
    const Range range = stream.whole.piece(piece, stream.step);
    const std::byte* staged = stream.staged(piece);
    if (piece == 0) turn_.expect_label(stream.peer, read_as<std::uint64_t>(staged - kHeaderBytes));
    packer_.unpack(stream.index, range.begin, {staged, range.size()});
    return true;
  }

  Turn& turn_;
  Communicator& communicator_;
  Packer& packer_;
};

}  // namespace

void exchange(Turn& turn, std::span<const Transfer> sends, std::span<const Transfer> receives,
              Packer& packer) {
  Communicator& communicator = turn.communicator();

  thread_local std::vector<Stream> reused_streams;
  std::vector<Stream>& streams = reused_streams;
  streams.clear();
  std::size_t staging_bytes = 0;
  for (const bool sending : {true, false}) {
    const std::span<const Transfer> transfers = sending ? sends : receives;
    for (std::size_t index = 0; index < transfers.size(); ++index) {
      const auto [peer, bytes, scattered, largest_piece] = transfers[index];
      const int lane_index = turn.node_local() ? communicator.lane_index(peer) : -1;
      const std::size_t step = lane_index < 0
                                   ? mpi_step(transfers[index], sending ? receives : sends)
                                   : std::min(largest_piece, communicator.lane().chunk_bytes());
      const bool is_one_run = lane_index < 0 && (sending ? packer.sent_from(index)
                                                         : packer.received_at(index)) != nullptr;
      streams.push_back(
          {index, peer, lane_index, sending, scattered, is_one_run, {0, bytes}, step});
      staging_bytes += streams.back().staging_bytes();
    }
  }
  std::byte* staging = communicator.staging(0).reserve(staging_bytes);
  for (Stream& stream : streams) {
    stream.staging = staging;
    staging += stream.staging_bytes();
  }

  // Each rank begins with the peer after it, so that they do not all send to the same one.
  const auto sends_end = streams.begin() + std::ssize(sends);
  const auto is_later = [&turn](const Stream& stream) { return stream.peer > turn.rank(); };
  std::rotate(streams.begin(), std::find_if(streams.begin(), sends_end, is_later), sends_end);

  Exchange running(turn, packer);
  for (Stream& stream : streams) running.open(stream);
  packer.meanwhile();
  for (Turn::Wait waiting(turn);;) {
    bool moved = false;
    bool complete = true;
    for (Stream& stream : streams) {
      // Taking all that has come keeps unpacking close behind packing, often in the same memory.
      while (running.advance(stream)) {
        moved = true;
        if (stream.sending) break;
      }
      complete &= stream.finished == stream.pieces;
    }
    if (complete) return;
    moved ? waiting.restart() : waiting.pause();
  }
}

Ticket start_exchange(Turn& turn, std::span<const Transfer> sends,
                      std::span<const Transfer> receives, Packer& packer) {
  return turn.communicator().mailbox().requests().start(turn, [&](Request& request) {
    for (const Transfer& from : receives) request.receive_in_collective(turn, from.peer);
    for (std::size_t index = 0; index < sends.size(); ++index) {
      const Transfer& send = sends[index];
      std::byte* packed = request.allocate(send.bytes);
      packer.pack(index, 0, {packed, send.bytes});
      request.send_in_collective(turn, send.peer, send.bytes);
    }
  });
}

void finish_exchange(Turn& turn, Ticket ticket, std::span<const Transfer> receives,
                     Packer& packer) {
  packer.meanwhile();
  const Request request = turn.communicator().mailbox().requests().finish(turn, ticket);
  const auto bytes_of = [](const Claim& claim) { return claim.letter.front().bytes(); };
  if (!std::ranges::equal(request.claims, receives, {}, bytes_of, &Transfer::bytes)) {
    fail("this request was started for other arrays");
  }
  for (std::size_t index = 0; const Claim& claim : request.claims) {
    packer.unpack(index++, 0, {claim.letter.front().cargo.data(), bytes_of(claim)});
  }
}

}  // namespace jaxmpi
