#include "transport/lane.h"

#include "base/bytes.h"

namespace jaxmpi {

// Rings take memory for every pair of ranks, so slots shrink as the node grows.
std::size_t Lane::slot_bytes(std::size_t ranks) {
  const std::size_t room = ranks <= 8 ? 1024 : ranks <= 32 ? 256 : 0;
  return sizeof(Receipt) + room;
}

std::size_t Lane::port_bytes(std::size_t ranks) {
  return sizeof(Receipt) + kSlotCount * slot_bytes(ranks);
}

std::size_t Lane::segment_bytes(int ranks, std::size_t chunk_bytes) {
  return ranks * port_bytes(ranks) + kChunkCount * chunk_bytes;
}

Lane::Lane(std::span<std::byte* const> segments, int rank, std::size_t chunk_bytes)
    : chunks_(segments[rank] + segments.size() * port_bytes(segments.size())),
      chunk_bytes_(chunk_bytes),
      inline_bytes_(slot_bytes(segments.size()) - sizeof(Slot)) {
  const std::size_t port = port_bytes(segments.size());
  for (std::size_t peer = 0; peer < segments.size(); ++peer) {
    std::byte* ours = segments[rank] + peer * port;
    std::byte* theirs = segments[peer] + rank * port;
    peers_.push_back({.outbox = ours + sizeof(Receipt),
                      .inbox = theirs + sizeof(Receipt),
                      .our_receipt = reinterpret_cast<Receipt*>(ours),
                      .their_receipt = reinterpret_cast<Receipt*>(theirs),
                      .chunks = segments[peer] + segments.size() * port});
  }
}

std::byte* Lane::try_claim() {
  // Reading a receipt costs a cache miss, so first see what is already known to be free.
  for (const bool ask : {false, true}) {
    for (claimed_ = 0; claimed_ < kChunkCount; ++claimed_) {
      std::vector<Reader>& readers = readers_[claimed_];
      while (!readers.empty()) {
        Peer& peer = peers_[readers.back().peer];
        if ((ask ? refresh(peer) : peer.known_taken) < readers.back().position) break;
        readers.pop_back();
      }
      if (readers.empty()) return chunks_ + claimed_ * chunk_bytes_;
    }
  }
  return nullptr;
}

}  // namespace jaxmpi
