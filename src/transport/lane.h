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
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "base/cache.h"
#include "transport/chunk_writer.h"

namespace jaxmpi {

class Lane {
 public:
  static constexpr int kMostRanks = 512;
  static constexpr std::size_t kChunkCount = 8;
  static constexpr std::size_t kSlotCount = 64;

  struct Message {
    std::uint64_t label = 0;  // says what the sender is doing, so that the receiver can disagree
    std::span<const std::byte> data;

    explicit operator bool() const { return data.data() != nullptr; }
  };

  // What each rank contributes. It must be zeroed before any rank uses the lane.
  static std::size_t segment_bytes(int ranks, std::size_t chunk_bytes);

  Lane(std::span<std::byte* const> segments, int rank, std::size_t chunk_bytes);

  std::size_t chunk_bytes() const { return chunk_bytes_; }

  // A chunk that no peer is reading, or null. It is the caller's until the next claim.
  std::byte* try_claim();
  ChunkWriter& writer() { return writer_; }

  bool can_post(int peer) {
    Peer& to = peers_[peer];
    return to.posted - to.known_taken < kSlotCount || to.posted - refresh(to) < kSlotCount;
  }

  // `data` lies in the claimed chunk, and `can_post(peer)` holds.
  void post(int peer, std::uint64_t label, std::span<const std::byte> data) {
    Peer& to = peers_[peer];
    Slot& slot = slot_at(to.outbox, to.posted);
    ++to.posted;
    ++posts_;
    if (data.size() <= inline_bytes_) {
      std::memcpy(slot.data(), data.data(), data.size());
      const bool only_posting = !next_slot_.empty();
      next_slot_ = {slot_at(to.outbox, to.posted).bytes(), sizeof(Slot) + data.size()};
      if (only_posting) cache::fetch_for_writing(next_slot_.data(), next_slot_.size());
    } else {
      readers_[claimed_].push_back({peer, to.posted});
    }
    slot.offset = data.data() - chunks_;
    slot.size = data.size();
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
    const bool is_inline = slot.size <= inline_bytes_;
    from.likely_bytes = is_inline ? sizeof(Slot) + slot.size : 0;
    return {slot.label, {is_inline ? slot.data() : from.chunks + slot.offset, slot.size}};
  }

  void release(int peer) {
    Peer& from = peers_[peer];
    // A sender that runs ahead polls the receipt, so each store to it costs us a cache miss.
    const bool frees_a_chunk = from.likely_bytes == 0;
    if (++from.taken % kSlotsPerReceipt == 0 || frees_a_chunk) {
      from.our_receipt->taken.store(from.taken, std::memory_order_release);
    }
    const bool only_taking = std::exchange(from.posts_at_release, posts_) == posts_;
    if (only_taking) {
      cache::fetch_for_reading(slot_at(from.inbox, from.taken).bytes(), from.likely_bytes);
    }
  }

 private:
  static constexpr std::size_t kSlotsPerReceipt = kSlotCount / 4;

  // Room for a short message follows it.
  struct Slot {
    std::atomic<std::uint64_t> position;
    std::uint64_t taken;  // the sender's receipt, which saves fetching it when traffic is two-way
    std::uint64_t label;
    std::uint32_t size;
    std::uint32_t offset;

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
    const std::byte* chunks;
    std::uint64_t posted = 0;
    std::uint64_t taken = 0;
    std::uint64_t known_taken = 0;  // of our messages, by the peer; it may lag
    std::size_t likely_bytes = 0;   // of the next slot, going by the last
    std::uint64_t posts_at_release = 0;
  };

  struct Reader {
    int peer;
    std::uint64_t position;
  };

  static std::uint64_t refresh(Peer& peer) {
    return peer.known_taken = peer.their_receipt->taken.load(std::memory_order_acquire);
  }

  std::vector<Peer> peers_;
  std::array<std::vector<Reader>, kChunkCount> readers_;
  std::byte* chunks_;
  std::size_t chunk_bytes_;
  std::size_t inline_bytes_;
  std::size_t claimed_ = 0;
  std::uint64_t posts_ = 0;
  std::span<const std::byte> next_slot_;  // what the next post is likely to write
  ChunkWriter writer_;
};

}  // namespace jaxmpi
