// Ordered messages between the ranks of one node, through shared memory, without locks.
//
// Each ordered pair of ranks has a ring of slots. A short message sits in its slot, beside the word
// that announces it. A longer one sits in one of the sender's few chunks, which several slots may
// point into, so memory per rank does not grow with the message and barely with the node.
//
// Each shared word has one writer. A release store of `position` publishes a message, and a release
// store of `taken` gives its memory back; both are read with acquire, which is all that Arm needs.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "base/cache.h"
#include "transport/chunk_pool.h"
#include "transport/chunk_writer.h"
#include "transport/ring.h"

namespace jaxmpi {

class Lane {
 public:
  static constexpr int kMostRanks = 512;
  static constexpr std::size_t kSlotCount = Rings::kSlotCount;

  struct Message {
    std::uint64_t label = 0;  // says what the sender is doing, so that the receiver can disagree
    std::span<const std::byte> data;

    explicit operator bool() const { return data.data() != nullptr; }
  };

  // What each rank contributes. It must be zeroed before any rank uses the lane.
  static std::size_t segment_bytes(int ranks, std::size_t chunk_bytes, ChunkPool::Stock stock);

  Lane(std::span<std::byte* const> segments, int rank, std::size_t chunk_bytes,
       ChunkPool::Stock stock);

  std::size_t inline_bytes() const { return rings_.inline_bytes(); }
  std::size_t chunk_bytes() const { return chunk_bytes_; }

  // A chunk that no peer is reading, or null. It is the caller's until the next claim.
  std::byte* try_claim();
  auto& writer() { return writer_; }

  bool can_post(int peer) {
    Peer& to = peers_[peer];
    return to.posted - to.known_taken < kSlotCount || to.posted - refresh(to) < kSlotCount;
  }

  // `can_post(peer)` holds. Past `inline_bytes()`, `data` starts on a cache line of the claimed
  // chunk; if the message is the chunk's only use, it may take the chunk with it.
  void post(int peer, std::uint64_t label, std::span<const std::byte> data, bool is_only_use) {
    Peer& to = peers_[peer];
    Slot& slot = rings_.slot_at(to.outbox, to.posted);
    ++to.posted;
    ++posts_;
    Place place{.size = static_cast<std::uint32_t>(data.size())};
    if (!rings_.is_inline(place)) {
      place.chunk = pool_.claimed().number;
      place.line = (data.data() - chunks_[place.chunk]) / kCacheLine;
      place.is_gift = is_only_use && pool_.can_spare_one();
      place.is_gift ? pool_.give_away() : pool_.add_reader({peer, to.posted});
    }
    const auto fill = [&](Slot& copy) {
      if (rings_.is_inline(place)) std::memcpy(copy.data(), data.data(), data.size());
      copy.place = place;
      copy.label = label;
      copy.taken = to.taken;
      copy.position.store(to.posted, std::memory_order_release);
    };
    const bool only_posting = !next_slot_.empty();
    next_slot_ = {rings_.slot_at(to.outbox, to.posted).bytes(), rings_.bytes_in_slot(place)};
    if (only_posting) cache::fetch_for_writing(next_slot_.data(), next_slot_.size());
    fill(slot);

    const bool is_swap = std::exchange(to.has_answered, false) && rings_.fits_twin(place);
    to.twin_bytes = is_swap ? next_slot_.size() : 0;
    if (is_swap) fill(rings_.twin_of(slot));
  }

  // The oldest message from `peer`, if there is one. It stays valid until it is released.
  Message peek(int peer) {
    Peer& from = peers_[peer];
    if (from.oldest == nullptr && from.twin_bytes > 0) try_twin(from);
    if (from.oldest == nullptr) try_slot(from);
    if (from.oldest == nullptr) return {};
    const Place place = from.oldest->place;
    const std::byte* data = rings_.is_inline(place) ? from.oldest->data() : in_chunk(place);
    return {from.oldest->label, {data, place.size}};
  }

  // Whether the message that `peek` has given brings its chunk, for our next message to go into.
  bool is_gift(int peer) const { return peers_[peer].oldest->place.is_gift; }

  // The quickest way to copy that message out.
  auto copy_for(int peer) const { return is_gift(peer) ? +cache::take : +cache::copy; }

  // The chunk that `peek` has given, if it is now ours and can go on to `target`. Else null.
  std::byte* chunk_to_pass_on(int source, int target) {
    const Place place = peers_[source].oldest->place;
    return place.is_gift && place.line == 0 && can_post(target) ? chunks_[place.chunk] : nullptr;
  }

  // Releases that chunk's message, and posts what has been written over it.
  void pass_on(int source, int target, std::uint64_t label) {
    const std::span<const std::byte> data = peek(source).data;
    release(source);
    try_claim();  // it is the newest
    post(target, label, data, /*is_only_use=*/true);
  }

  // Of the message that `peek` has given.
  void release(int peer) {
    Peer& from = peers_[peer];
    const Slot& slot = *std::exchange(from.oldest, nullptr);
    const Place place = slot.place;
    from.known_taken = std::max(from.known_taken, slot.taken);
    from.likely_bytes = rings_.bytes_in_slot(place);
    from.has_answered = true;
    if (place.is_gift) pool_.keep(place.chunk, place.size);
    // A sender that runs ahead polls the receipt, so each store to it costs us a cache miss.
    const bool frees_a_chunk = !rings_.is_inline(place) && !place.is_gift;
    if (++from.taken % kSlotsPerReceipt == 0 || frees_a_chunk) {
      from.our_receipt->taken.store(from.taken, std::memory_order_release);
    }
    const bool only_taking = std::exchange(from.posts_at_release, posts_) == posts_;
    if (only_taking) {
      Slot& later = rings_.slot_at(from.inbox, from.taken + kSlotsReadAhead);
      cache::fetch_for_reading(later.bytes(), from.likely_bytes);
    }
  }

 private:
  static constexpr std::size_t kSlotsPerReceipt = kSlotCount / 4;
  // For traffic that goes one way: a line takes as long to cross as a few short calls take to run.
  static constexpr std::size_t kSlotsReadAhead = 3;

  struct alignas(Rings::kLinePair) Receipt {
    std::atomic<std::uint64_t> taken;
  };

  struct Peer {
    std::byte* outbox;
    std::byte* inbox;
    Receipt* our_receipt;
    const Receipt* their_receipt;
    std::uint64_t posted = 0;
    std::uint64_t taken = 0;
    std::uint64_t known_taken = 0;  // of our messages, by the peer; it may lag
    std::size_t likely_bytes = 0;   // of the next slot, going by the last
    std::uint64_t posts_at_release = 0;
    Slot* oldest = nullptr;      // once it has been found
    bool has_answered = false;   // since our last post
    std::size_t twin_bytes = 0;  // of our last post, until we have looked for the peer's twin
  };

  // A segment starts with a port for each peer, which is a ring and a receipt. Its chunks follow.
  static std::size_t port_bytes(std::size_t ranks);

  const std::byte* in_chunk(Place place) const {
    return chunks_[place.chunk] + place.line * kCacheLine;
  }

  // A slot that its writer already owns crosses between the cores once. A look that comes too early
  // takes it from the writer, and makes that three times. So ranks that swap short messages write
  // them twice: the first look is at the twin, and spoils nothing but that.
  void try_twin(Peer& from) {
    const std::size_t bytes = std::exchange(from.twin_bytes, 0);
    Slot& twin = rings_.twin_of(rings_.slot_at(from.inbox, from.taken));
    Slot& next = rings_.slot_at(from.outbox, from.posted);
    cache::fetch_for_reading(twin.bytes(), bytes);
    cache::fetch_for_writing(next.bytes(), bytes);
    cache::fetch_for_writing(rings_.twin_of(next).bytes(), bytes);
    next_slot_ = {};
    if (twin.holds(from.taken + 1)) {
      from.oldest = &twin;
    } else {
      cache::finish_loads();
    }
  }

  void try_slot(Peer& from) {
    if (!next_slot_.empty()) {
      // If neither rank looks until its own write is out, neither is likely to look too early.
      cache::finish_stores();
      cache::fetch_for_writing(next_slot_.data(), next_slot_.size());
      next_slot_ = {};
    }
    Slot& slot = rings_.slot_at(from.inbox, from.taken);
    if (!slot.holds(from.taken + 1)) return;
    from.oldest = &slot;
    // Any earlier, and this would take the lines from a sender that is still writing them.
    cache::fetch_for_reading(slot.bytes(), from.likely_bytes);
    const Place place = slot.place;
    if (place.is_gift && cache::kIsIntel) {
      cache::fetch_for_writing(in_chunk(place),
                               std::min<std::size_t>(place.size, cache::kTakingStep));
    }
    if (place.size == chunk_bytes_) {  // the next is likely to be there; its turn is far off
      cache::fetch_for_reading(rings_.slot_at(from.inbox, from.taken + 1).bytes(), sizeof(Slot));
    }
  }

  static std::uint64_t refresh(Peer& peer) {
    return peer.known_taken = peer.their_receipt->taken.load(std::memory_order_acquire);
  }

  std::vector<Peer> peers_;
  std::vector<std::byte*> chunks_;  // of all ranks
  ChunkPool pool_;
  std::size_t chunk_bytes_;
  Rings rings_;
  std::uint64_t posts_ = 0;
  std::span<const std::byte> next_slot_;  // what the next post is likely to write
  ChunkWriter<67> writer_;  // streaming must win clearly, as it also costs a near reader more
};

}  // namespace jaxmpi
