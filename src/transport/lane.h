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

namespace jaxmpi {

class Lane {
 public:
  static constexpr int kMostRanks = 512;
  static constexpr std::size_t kSlotCount = 64;

  struct Message {
    std::uint64_t label = 0;  // says what the sender is doing, so that the receiver can disagree
    std::span<const std::byte> data;

    explicit operator bool() const { return data.data() != nullptr; }
  };

  // What each rank contributes. It must be zeroed before any rank uses the lane.
  static std::size_t segment_bytes(int ranks, std::size_t chunk_bytes, ChunkPool::Stock stock);

  Lane(std::span<std::byte* const> segments, int rank, std::size_t chunk_bytes,
       ChunkPool::Stock stock);

  std::size_t inline_bytes() const { return inline_bytes_; }
  std::size_t chunk_bytes() const { return chunk_bytes_; }

  // A chunk that no peer is reading, or null. It is the caller's until the next claim.
  std::byte* try_claim();
  ChunkWriter& writer() { return writer_; }

  bool can_post(int peer) {
    Peer& to = peers_[peer];
    return to.posted - to.known_taken < kSlotCount || to.posted - refresh(to) < kSlotCount;
  }

  // `can_post(peer)` holds. Past `inline_bytes()`, `data` starts on a cache line of the claimed
  // chunk; if the message is the chunk's only use, it may take the chunk with it.
  void post(int peer, std::uint64_t label, std::span<const std::byte> data, bool is_only_use) {
    Peer& to = peers_[peer];
    Slot& slot = slot_at(to.outbox, to.posted);
    ++to.posted;
    ++posts_;
    Place place{.size = static_cast<std::uint32_t>(data.size())};
    if (is_inline(place)) {
      std::memcpy(slot.data(), data.data(), data.size());
    } else {
      place.chunk = pool_.claimed().number;
      place.line = (data.data() - chunks_[place.chunk]) / kCacheLine;
      place.is_gift = is_only_use && pool_.can_spare_one();
      place.is_gift ? pool_.give_away() : pool_.add_reader({peer, to.posted});
    }
    const bool only_posting = !next_slot_.empty();
    next_slot_ = {slot_at(to.outbox, to.posted).bytes(), bytes_in_slot(place)};
    if (only_posting) cache::fetch_for_writing(next_slot_.data(), next_slot_.size());
    slot.place = place;
    slot.label = label;
    slot.taken = to.taken;
    slot.position.store(to.posted, std::memory_order_release);
  }

  // The oldest message from `peer`, if there is one. It stays valid until it is released.
  Message peek(int peer) {
    if (!next_slot_.empty()) get_in_step();
    Peer& from = peers_[peer];
    Slot& slot = slot_at(from.inbox, from.taken);
    if (slot.position.load(std::memory_order_acquire) != from.taken + 1) return {};
    // Any earlier, and this would take the lines from a sender that is still writing them.
    cache::fetch_for_reading(slot.bytes(), from.likely_bytes);
    from.known_taken = std::max(from.known_taken, slot.taken);
    const Place place = slot.place;
    from.likely_bytes = bytes_in_slot(place);
    if (place.size == chunk_bytes_) {  // the next is likely to be there, and its turn is far off
      cache::fetch_for_reading(slot_at(from.inbox, from.taken + 1).bytes(), sizeof(Slot));
    }
    const std::byte* data =
        is_inline(place) ? slot.data() : chunks_[place.chunk] + place.line * kCacheLine;
    return {slot.label, {data, place.size}};
  }

  void release(int peer) {
    Peer& from = peers_[peer];
    const Place place = slot_at(from.inbox, from.taken).place;
    if (place.is_gift) pool_.keep(place.chunk, place.size);
    // A sender that runs ahead polls the receipt, so each store to it costs us a cache miss.
    const bool frees_a_chunk = !is_inline(place) && !place.is_gift;
    if (++from.taken % kSlotsPerReceipt == 0 || frees_a_chunk) {
      from.our_receipt->taken.store(from.taken, std::memory_order_release);
    }
    const bool only_taking = std::exchange(from.posts_at_release, posts_) == posts_;
    if (only_taking) {
      Slot& later = slot_at(from.inbox, from.taken + kSlotsReadAhead);
      cache::fetch_for_reading(later.bytes(), from.likely_bytes);
    }
  }

 private:
  static constexpr std::size_t kSlotsPerReceipt = kSlotCount / 4;
  // For traffic that goes one way: a line takes as long to cross as a few short calls take to run.
  static constexpr std::size_t kSlotsReadAhead = 3;

  // Where a message lies, unless it is short enough for its slot.
  struct Place {
    std::uint32_t size = 0;
    std::uint16_t chunk = 0;
    std::uint16_t line : 15 = 0;
    bool is_gift : 1 = false;  // the chunk is now the reader's
  };

  // Room for a short message follows it.
  struct Slot {
    std::atomic<std::uint64_t> position;
    std::uint64_t taken;  // the sender's receipt, which saves fetching it when traffic is two-way
    std::uint64_t label;
    Place place;

    std::byte* bytes() { return reinterpret_cast<std::byte*>(this); }
    std::byte* data() { return bytes() + sizeof(Slot); }
  };

  // Two cache lines, because processors fetch lines in pairs.
  struct alignas(128) Receipt {
    std::atomic<std::uint64_t> taken;
  };

  // A segment starts with a port for each peer, which is a ring and a receipt. Its chunks follow.
  static std::size_t slot_bytes(std::size_t ranks);
  static std::size_t port_bytes(std::size_t ranks);

  bool is_inline(Place place) const { return place.size <= inline_bytes_; }
  std::size_t bytes_in_slot(Place place) const {
    return sizeof(Slot) + (is_inline(place) ? place.size : 0);
  }

  Slot& slot_at(std::byte* ring, std::uint64_t position) const {
    // Out of order, or the processor would read ahead into slots that are about to be written.
    const std::size_t index = position * 27 % kSlotCount;
    return *reinterpret_cast<Slot*>(ring + index * (sizeof(Slot) + inline_bytes_));
  }

  // A slot that we already own, and write before the peer polls it, crosses between the cores once
  // instead of three times. If neither rank polls until its own write is out, both stay that early.
  void get_in_step() {
    cache::finish_stores();
    cache::fetch_for_writing(next_slot_.data(), next_slot_.size());
    next_slot_ = {};
  }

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
  };

  static std::uint64_t refresh(Peer& peer) {
    return peer.known_taken = peer.their_receipt->taken.load(std::memory_order_acquire);
  }

  std::vector<Peer> peers_;
  std::vector<std::byte*> chunks_;  // of all ranks
  ChunkPool pool_;
  std::size_t chunk_bytes_;
  std::size_t inline_bytes_;
  std::uint64_t posts_ = 0;
  std::span<const std::byte> next_slot_;  // what the next post is likely to write
  ChunkWriter writer_;
};

}  // namespace jaxmpi
