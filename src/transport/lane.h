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
#include <vector>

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

  bool can_post(int peer) {
    Peer& to = peers_[peer];
    return to.posted - to.known_taken < kSlotCount || to.posted - refresh(to) < kSlotCount;
  }

  // `data` lies in the claimed chunk, and `can_post(peer)` holds.
  void post(int peer, std::uint64_t label, std::span<const std::byte> data) {
    Peer& to = peers_[peer];
    Slot& slot = to.outbox[to.posted % kSlotCount];
    ++to.posted;
    if (data.size() <= kInlineBytes) {
      std::memcpy(slot.data.data(), data.data(), data.size());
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
    Peer& from = peers_[peer];
    const Slot& slot = from.inbox[from.taken % kSlotCount];
    if (slot.position.load(std::memory_order_acquire) != from.taken + 1) return {};
    from.known_taken = std::max(from.known_taken, slot.taken);
    const std::byte* data =
        slot.size <= kInlineBytes ? slot.data.data() : from.chunks + slot.offset;
    return {slot.label, {data, slot.size}};
  }

  void release(int peer) {
    Peer& from = peers_[peer];
    from.our_receipt->taken.store(++from.taken, std::memory_order_release);
  }

 private:
  static constexpr std::size_t kInlineBytes = 96;

  // Two cache lines, because processors fetch lines in pairs.
  struct alignas(128) Slot {
    std::atomic<std::uint64_t> position;
    std::uint64_t taken;  // the sender's receipt, which saves fetching it when traffic is two-way
    std::uint64_t label;
    std::uint32_t size;
    std::uint32_t offset;
    std::array<std::byte, kInlineBytes> data;
  };

  struct alignas(128) Receipt {
    std::atomic<std::uint64_t> taken;
  };

  // A segment starts with one of these for each peer; its chunks follow.
  struct Port {
    std::array<Slot, kSlotCount> outbox;
    Receipt receipt;
  };

  struct Peer {
    Slot* outbox;
    const Slot* inbox;
    Receipt* our_receipt;
    const Receipt* their_receipt;
    const std::byte* chunks;
    std::uint64_t posted = 0;
    std::uint64_t taken = 0;
    std::uint64_t known_taken = 0;  // of our messages, by the peer; it may lag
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
  std::size_t claimed_ = 0;
};

}  // namespace jaxmpi
