// A way from the memory of one rank's device to that of the others.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "device/device.h"
#include "transport/payload.h"
#include "transport/turn.h"

namespace jaxmpi::links {

using device::Device;

// Bytes that leave from this rank's outbox, or arrive in its inbox.
struct Parcel {
  int peer;  // not this rank
  std::size_t offset;
  std::size_t bytes;  // the same at both ends, and not 0
};
using Parcels = std::span<const Parcel>;

// Operations pack into the outbox, move, and unpack from the inbox, round after round. Both are
// device memory of our own: XLA's may come from pools that neither IPC nor MPI can reach.
class Link {
 public:
  // Without an outbox, it has one of its own.
  Link(Device& device, std::size_t box_bytes, std::byte* outbox = nullptr)
      : box_bytes_(box_bytes),
        boxes_(allocate(device, device::Side::kDevice, (outbox != nullptr ? 1 : 2) * box_bytes)),
        outbox_(outbox != nullptr ? outbox : boxes_.get() + box_bytes) {}
  virtual ~Link() = default;

  std::size_t box_bytes() const { return box_bytes_; }
  std::byte* outbox() const { return outbox_; }
  std::byte* inbox() const { return boxes_.get(); }

  // Collective, once all ranks have made theirs. It may fail only after it has communicated.
  virtual void connect(Turn& /*turn*/, Device& /*device*/) {}

  // Call this before anything that writes to the outbox is queued.
  virtual void reclaim_outbox(Device& /*device*/) {}

  // Acts as if it were queued on the stream. A peer appears at most once in each list.
  virtual void move(Turn& turn, Device& device, Parcels sends, Parcels receives) = 0;

  // Sums all ranks' inputs into all their outputs, or says that it has no better way than `move`.
  virtual bool sum(Device& /*device*/, const Payload& /*payload*/) { return false; }

  // Whether the host goes on while the data moves.
  virtual bool is_asynchronous() const { return false; }

 private:
  std::size_t box_bytes_;
  device::Memory boxes_;
  std::byte* outbox_;
};

// Each throws, with the reason, if this rank cannot have such a link.
std::unique_ptr<Link> make_nccl_link(Device& device, std::size_t box_bytes);
std::unique_ptr<Link> make_ipc_link(Device& device, std::size_t box_bytes);
std::unique_ptr<Link> make_mpi_link(Device& device, std::size_t box_bytes);
std::unique_ptr<Link> make_host_link(Device& device, std::size_t box_bytes);

}  // namespace jaxmpi::links
