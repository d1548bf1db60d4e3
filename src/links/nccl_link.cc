// NCCL, in the order of the stream, for ranks that have a GPU each.
#include <algorithm>
#include <optional>

#include "device/nccl_library.h"
#include "links/link.h"
#include "links/notes.h"

namespace jaxmpi::links {
namespace {

struct Summand {
  int type;
  std::size_t bytes;
};

// Not the narrow floats, which NCCL would round after every term.
std::optional<Summand> summand_of(Dtype dtype) {
  using enum Dtype;
  if (dtype == kFloat32 || dtype == kComplex64) return Summand{nccl::kFloat32, 4};
  if (dtype == kFloat64 || dtype == kComplex128) return Summand{nccl::kFloat64, 8};
  if (dtype == kInt32 || dtype == kUint32) return Summand{nccl::kInt32, 4};
  if (dtype == kInt64 || dtype == kUint64) return Summand{nccl::kInt64, 8};
  return std::nullopt;
}

class NcclLink final : public Link {
 public:
  using Link::Link;
  ~NcclLink() override {
    if (comm_ != nullptr) nccl_.destroy.unchecked(comm_);
  }

  void connect(Turn& turn, Device& /*device*/) override {
    struct {
      nccl::UniqueId id;
      int error;
    } invitation{};
    if (turn.rank() == 0) invitation.error = nccl_.unique_id.unchecked(&invitation.id);
    auto* bytes = reinterpret_cast<std::byte*>(&invitation);
    Leaf leaf{bytes, bytes, sizeof invitation};
    bcast(turn, Payload(leaf), 0);
    if (invitation.error != 0) {
      fail("ncclGetUniqueId failed: ", nccl::Library::explain(invitation.error));
    }
    meet(turn);  // NCCL blocks, and MPI might not finish our part of the broadcast meanwhile
    nccl::Comm joined = nullptr;
    nccl_.join(&joined, turn.size(), invitation.id, turn.rank());
    comm_ = joined;
  }

  void move(Turn& /*turn*/, Device& device, Parcels sends, Parcels receives) override {
    in_group(device, [&](nccl::Stream stream) {
      for (const auto& [peer, offset, bytes] : sends) {
        nccl_.send(outbox() + offset, bytes, nccl::kUint8, peer, comm_, stream);
      }
      for (const auto& [peer, offset, bytes] : receives) {
        nccl_.receive(inbox() + offset, bytes, nccl::kUint8, peer, comm_, stream);
      }
    });
  }

  bool sum(Device& device, const Payload& payload) override {
    const auto is_summable = [](const Leaf& leaf) { return summand_of(leaf.dtype).has_value(); };
    if (!std::ranges::all_of(payload.leaves(), is_summable)) return false;
    in_group(device, [&](nccl::Stream stream) {
      for (const Leaf& leaf : payload.leaves()) {
        if (leaf.bytes == 0) continue;
        const Summand summand = *summand_of(leaf.dtype);
        nccl_.allreduce(leaf.input, leaf.output, leaf.bytes / summand.bytes, summand.type,
                        nccl::kSum, comm_, stream);
      }
    });
    return true;
  }

  bool is_asynchronous() const override { return true; }

 private:
  template <class Queue>
  void in_group(Device& device, Queue queue) {
    int error = 0;
    nccl_.async_error(comm_, &error);
    if (error != 0) fail("an earlier NCCL call has failed: ", nccl::Library::explain(error));
    nccl_.start_group();
    try {
      queue(static_cast<nccl::Stream>(device.stream()));
    } catch (const Error&) {
      nccl_.end_group.unchecked();  // an open group would swallow XLA's own NCCL calls
      throw;
    }
    nccl_.end_group();
  }

  const nccl::Library& nccl_ = nccl::Library::get();
  nccl::Comm comm_ = nullptr;
};

}  // namespace

std::unique_ptr<Link> make_nccl_link(Device& device, std::size_t box_bytes) {
  return std::make_unique<NcclLink>(device, box_bytes);
}

}  // namespace jaxmpi::links
