// The slots in shared memory through which one rank's messages reach another.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace jaxmpi {

// Where a message lies, unless it is short enough for its slot.
struct Place {
  std::uint32_t size = 0;
  std::uint16_t chunk = 0;
  std::uint16_t line : 15 = 0;
  bool is_gift : 1 = false;  // the chunk is now the reader's
};

// Room for a short message follows it.
struct Slot {
  std::atomic<std::uint64_t> position;  // of its message, from 1
  std::uint64_t taken;  // the sender's receipt, which saves fetching it when traffic is two-way
  std::uint64_t label;
  Place place;

  std::byte* bytes() { return reinterpret_cast<std::byte*>(this); }
  std::byte* data() { return bytes() + sizeof(Slot); }
  bool holds(std::uint64_t wanted) const {
    return position.load(std::memory_order_acquire) == wanted;
  }
};

// How the rings of a node are laid out. They take memory for every pair of ranks, so slots shrink
// as the node grows.
class Rings {
 public:
  static constexpr std::size_t kSlotCount = 64;

  explicit Rings(std::size_t ranks)
      : slot_bytes_(kLinePair + (ranks <= 8    ? 1024
                                 : ranks <= 32 ? 256
                                               : 0)),
        twin_bytes_(ranks <= 8 ? kLinePair + 256 : 0) {}

  std::size_t ring_bytes() const { return kSlotCount * (slot_bytes_ + twin_bytes_); }
  std::size_t inline_bytes() const { return slot_bytes_ - sizeof(Slot); }
  bool is_inline(Place place) const { return place.size <= inline_bytes(); }
  bool fits_twin(Place place) const { return sizeof(Slot) + place.size <= twin_bytes_; }
  std::size_t bytes_in_slot(Place place) const {
    return sizeof(Slot) + (is_inline(place) ? place.size : 0);
  }

  // For the message that has so many before it.
  Slot& slot_at(std::byte* ring, std::uint64_t count) const {
    // Out of order, or the processor would read ahead into slots that are about to be written.
    const std::size_t index = count * 27 % kSlotCount;
    return *reinterpret_cast<Slot*>(ring + index * (slot_bytes_ + twin_bytes_));
  }

  // A shorter slot, for a second copy of the message.
  Slot& twin_of(Slot& slot) const { return *reinterpret_cast<Slot*>(slot.bytes() + slot_bytes_); }

  static constexpr std::size_t kLinePair = 128;  // processors fetch cache lines in pairs

 private:
  std::size_t slot_bytes_;
  std::size_t twin_bytes_;
};

}  // namespace jaxmpi
