// Through pinned memory and the hosts' own transport. While one slice of a parcel travels, the next
// is leaving the device and the one before is entering the other.
#include <map>
#include <vector>

#include "links/link.h"
#include "transport/exchange.h"

namespace jaxmpi::links {
namespace {

constexpr std::size_t kSlicesInBox = 32;

// A box, and its likeness on the host.
struct Mirror {
  std::byte* box;
  std::byte* pinned;
};

class Pipeline final : public Packer {
 public:
  Pipeline(Device& device, std::size_t slice, Mirror out, Parcels sends, Mirror in,
           Parcels receives)
      : device_(device), slice_(slice), out_(out), in_(in), sends_(sends), receives_(receives) {
    std::map<std::size_t, std::size_t> lengths;  // by offset: many peers may get the same bytes
    std::size_t longest = 0;
    for (const Parcel& parcel : sends) {
      lengths[parcel.offset] = std::max(lengths[parcel.offset], parcel.bytes);
      longest = std::max(longest, parcel.bytes);
    }
    for (std::size_t index = 0; index * slice < longest; ++index) {
      for (const auto& [offset, bytes] : lengths) {
        const Range range = Range{offset, offset + bytes}.piece(index, slice);
        device.to_host(out.pinned + range.begin, out.box + range.begin, range.size());
      }
      slice_marks_.push_back(device.mark());
    }
  }

  void pack(std::size_t send, std::size_t offset, std::span<std::byte> piece) override {
    while (slices_here_ * slice_ < offset + piece.size()) {
      device_.wait_for(slice_marks_[slices_here_++]);
    }
    cache::copy(piece.data(), out_.pinned + sends_[send].offset + offset, piece.size());
  }

  void unpack(std::size_t receive, std::size_t offset, std::span<const std::byte> piece) override {
    const Parcel& parcel = receives_[receive];
    cache::copy(in_.pinned + parcel.offset + offset, piece.data(), piece.size());
    const std::size_t end = offset + piece.size();
    const std::size_t first = parcel.offset + round_down(offset, slice_);
    const std::size_t last = parcel.offset + (end == parcel.bytes ? end : round_down(end, slice_));
    device_.to_device(in_.box + first, in_.pinned + first, last - first);
  }

 private:
  Device& device_;
  std::size_t slice_;
  Mirror out_;
  Mirror in_;
  Parcels sends_;
  Parcels receives_;
  std::vector<Device::Mark> slice_marks_;
  std::size_t slices_here_ = 0;
};

std::vector<Transfer> transfers_of(Parcels parcels) {
  std::vector<Transfer> transfers;
  for (const Parcel& parcel : parcels) transfers.push_back({parcel.peer, parcel.bytes});
  return transfers;
}

class HostLink final : public Link {
 public:
  using Link::Link;

  void connect(Turn& turn, Device& device) override {
    if (turn.size() > 1) pinned_ = allocate(device, device::Side::kHost, 2 * box_bytes());
  }

  void move(Turn& turn, Device& device, Parcels sends, Parcels receives) override {
    if (sends.empty() && receives.empty()) return;
    const Device::Mark start = device.mark();
    Pipeline pipeline(device, box_bytes() / kSlicesInBox, {outbox(), pinned_.get()}, sends,
                      {inbox(), pinned_.get() + box_bytes()}, receives);
    device.wait_for(start);  // the last round has left the pinned inbox
    exchange(turn, transfers_of(sends), transfers_of(receives), pipeline);
  }

 private:
  device::Memory pinned_;
};

}  // namespace

std::unique_ptr<Link> make_host_link(Device& device, std::size_t box_bytes) {
  return std::make_unique<HostLink>(device, box_bytes);
}

}  // namespace jaxmpi::links
