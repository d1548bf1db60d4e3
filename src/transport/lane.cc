#include "transport/lane.h"

#include "base/bytes.h"

namespace jaxmpi {

std::size_t Lane::port_bytes(std::size_t ranks) {
  return sizeof(Receipt) + Rings(ranks).ring_bytes();
}

std::size_t Lane::segment_bytes(int ranks, std::size_t chunk_bytes, ChunkPool::Stock stock) {
  return ranks * port_bytes(ranks) + stock.chunks * chunk_bytes;
}

Lane::Lane(std::span<std::byte* const> segments, int rank, std::size_t chunk_bytes,
           ChunkPool::Stock stock)
    : pool_(rank, stock), chunk_bytes_(chunk_bytes), rings_(segments.size()) {
  const std::size_t port = port_bytes(segments.size());
  for (std::size_t peer = 0; peer < segments.size(); ++peer) {
    std::byte* ours = segments[rank] + peer * port;
    std::byte* theirs = segments[peer] + rank * port;
    peers_.push_back({.outbox = ours + sizeof(Receipt),
                      .inbox = theirs + sizeof(Receipt),
                      .our_receipt = reinterpret_cast<Receipt*>(ours),
                      .their_receipt = reinterpret_cast<Receipt*>(theirs)});
    for (std::size_t index = 0; index < stock.chunks; ++index) {
      chunks_.push_back(segments[peer] + segments.size() * port + index * chunk_bytes);
    }
  }
}

std::byte* Lane::try_claim() {
  // Reading a receipt costs a cache miss, so first see what is already known to be free.
  const auto is_known = [&](auto reader) {
    return peers_[reader.peer].known_taken >= reader.position;
  };
  const auto ask = [&](auto reader) { return refresh(peers_[reader.peer]) >= reader.position; };
  if (!pool_.claim(is_known) && !pool_.claim(ask)) return nullptr;
  writer_.expect_warm(pool_.claimed().warm_bytes);
  return chunks_[pool_.claimed().number];
}

}  // namespace jaxmpi
