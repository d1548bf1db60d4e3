#include "transport/lane.h"

#include "base/bytes.h"

namespace jaxmpi {

std::size_t Lane::segment_bytes(int ranks, std::size_t chunk_bytes) {
  return ranks * sizeof(Port) + kChunkCount * chunk_bytes;
}

Lane::Lane(std::span<std::byte* const> segments, int rank, std::size_t chunk_bytes)
    : chunks_(segments[rank] + segments.size() * sizeof(Port)), chunk_bytes_(chunk_bytes) {
  auto* our_ports = reinterpret_cast<Port*>(segments[rank]);
  for (std::size_t peer = 0; peer < segments.size(); ++peer) {
    const auto* their_ports = reinterpret_cast<const Port*>(segments[peer]);
    peers_.push_back({.outbox = our_ports[peer].outbox.data(),
                      .inbox = their_ports[rank].outbox.data(),
                      .our_receipt = &our_ports[peer].receipt,
                      .their_receipt = &their_ports[rank].receipt,
                      .chunks = segments[peer] + segments.size() * sizeof(Port)});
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
