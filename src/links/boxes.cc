#include "links/boxes.h"

#include <vector>

#include "device/launches.h"
#include "links/notes.h"

namespace jaxmpi::links {
namespace {

// The messages that still have a piece to move in this round, each in a slot of its own.
template <class Visit>
void for_each_piece(std::span<const Transfer> messages, std::size_t round, std::size_t slot_bytes,
                    Visit visit) {
  for (std::size_t index = 0; index < messages.size(); ++index) {
    const Range range = Range{0, messages[index].bytes}.piece(round, slot_bytes);
    if (range.size() == 0) continue;
    visit(index, range, Parcel{messages[index].peer, index * slot_bytes, range.size()});
  }
}

}  // namespace

void DeviceBoxes::pack(const PackedBoxes& message, Range range, std::byte* piece) const {
  const auto shift = -static_cast<std::ptrdiff_t>(range.begin);
  const auto pack_part = [&](const PackedBoxes::Part& part, std::size_t begin, std::size_t end) {
    copy_range(passage_.device, part.pack, sources_[part.array], 0, piece, shift, begin, end);
  };
  message.for_each_part(range.begin, range.size(), pack_part);
}

void DeviceBoxes::deliver(const PackedBoxes& message, Range range, std::size_t offset) const {
  Device& device = passage_.device;
  std::byte* arrived = passage_.link.inbox() + offset;
  const auto shift = -static_cast<std::ptrdiff_t>(range.begin);
  const auto deliver_part = [&](const PackedBoxes::Part& part, std::size_t begin, std::size_t end) {
    std::byte* target = targets_[part.array];
    if (boxes_.delivery_ == Delivery::kCopy) {
      return copy_range(device, part.unpack, arrived, shift, target, 0, begin, end);
    }
    std::byte* sums = passage_.outbox() + offset;
    std::byte* own = sums + (part.start + begin - range.begin);
    copy_range(device, part.pack, target, 0, sums, shift, begin, end);
    device::fold(device, {own, arrived - sums}, 2, own, end - begin, boxes_.sums_[part.array].dtype,
                 Reduction::kSum);
    copy_range(device, part.unpack, sums, shift, target, 0, begin, end);
  };
  message.for_each_part(range.begin, range.size(), deliver_part);
}

void DeviceBoxes::keep_own_cells() const {
  for (const auto& [field, copy] : boxes_.local_copies_) {
    copy_range(passage_.device, copy, sources_[field], 0, targets_[field], 0, 0, copy.bytes());
  }
  const std::size_t step = passage_.slot_bytes(1);
  const Range wrapped{0, boxes_.wrapped_from_.bytes()};
  for (std::size_t round = 0; round * step < wrapped.end; ++round) {
    pack(boxes_.wrapped_from_, wrapped.piece(round, step), passage_.link.inbox());
    deliver(boxes_.wrapped_to_, wrapped.piece(round, step), 0);
  }
}

void DeviceBoxes::run() const {
  // Both ends of a message must cut it alike, so the rank with the most peers sets the slots.
  const std::size_t peers = std::max({boxes_.sends_.size(), boxes_.receives_.size(), 1UZ});
  const std::size_t slot_bytes = passage_.slot_bytes(meet(passage_.turn, peers));
  keep_own_cells();

  for (std::size_t round = 0;; ++round) {
    std::vector<Parcel> sends;
    std::vector<Parcel> receives;
    for_each_piece(boxes_.sends_, round, slot_bytes, [&](std::size_t send, Range range, Parcel to) {
      pack(boxes_.outgoing_[send], range, passage_.outbox() + to.offset);
      sends.push_back(to);
    });
    for_each_piece(boxes_.receives_, round, slot_bytes,
                   [&](std::size_t, Range, Parcel from) { receives.push_back(from); });
    if (sends.empty() && receives.empty()) break;
    passage_.move(sends, receives);
    for_each_piece(boxes_.receives_, round, slot_bytes,
                   [&](std::size_t receive, Range range, Parcel from) {
                     deliver(boxes_.incoming_[receive], range, from.offset);
                   });
  }

  for (const auto& [field, box] : boxes_.zeroed_) {
    copy_range(passage_.device, BoxCopy(box, box), nullptr, 0, targets_[field], 0, 0, box.bytes());
  }
}

}  // namespace jaxmpi::links
