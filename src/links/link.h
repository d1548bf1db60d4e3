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
  Link(Device& device, std::size_t box_bytes, device::Memory outbox)
      : box_bytes_(box_bytes),
        outbox_(std::move(outbox)),
        inbox_(allocate(device, device::Side::kDevice, box_bytes)) {}
  Link(Device& device, std::size_t box_bytes)
      : Link(device, box_bytes, allocate(device, device::Side::kDevice, box_bytes)) {}
  virtual ~Link() = default;

  std::size_t box_bytes() const { return box_bytes_; }
  std::byte* outbox() const { return outbox_.get(); }
  std::byte* inbox() const { return inbox_.get(); }

  // Collective, once all ranks have made theirs. It may fail only after it has communicated.
  virtual void connect(Turn& /*turn*/, Device& /*device*/) {}

  // Acts as if it were queued on the stream. A peer appears at most once in each list.
  virtual void move(Turn& turn, Device& device, Parcels sends, Parcels receives) = 0;

  // Sums all ranks' inputs into all their outputs, or says that it has no better way than `move`.
  virtual bool sum(Device& /*device*/, const Payload& /*payload*/) { return false; }

  // Whether the host goes on while the data moves.
  virtual bool is_asynchronous() const { return false; }

 protected:
  device::Memory take_outbox() { return std::move(outbox_); }

 private:
  std::size_t box_bytes_;
  device::Memory outbox_;
  device::Memory inbox_;
};

// Each throws, with the reason, if this rank cannot have such a link.
std::unique_ptr<Link> make_nccl_link(Device& device, std::size_t box_bytes);
std::unique_ptr<Link> make_ipc_link(Device& device, std::size_t box_bytes);
std::unique_ptr<Link> make_mpi_link(Device& device, std::size_t box_bytes);
std::unique_ptr<Link> make_host_link(Device& device, std::size_t box_bytes);

}  // namespace jaxmpi::links
