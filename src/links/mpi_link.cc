// An MPI that takes device memory. It knows nothing of our stream, so that must be idle.
#include <vector>

#include "links/link.h"

namespace jaxmpi::links {
namespace {

class MpiLink final : public Link {
 public:
  using Link::Link;

  void move(Turn& turn, Device& device, Parcels sends, Parcels receives) override {
    if (sends.empty() && receives.empty()) return;
    device.finish();
    turn.lend_arrays();
    std::vector<mpi::Request> requests(sends.size() + receives.size());
    auto request = requests.begin();
    const auto start = [&](const auto& function, std::byte* box, const Parcel& parcel) {
      function(box + parcel.offset, static_cast<int>(parcel.bytes), mpi::library().byte(),
               parcel.peer, Communicator::exchange_tag(turn.label()),
               turn.communicator().everyone(), request++->start());
    };
    for (const Parcel& parcel : receives) start(mpi::library().irecv, inbox(), parcel);
    for (const Parcel& parcel : sends) start(mpi::library().isend, outbox(), parcel);
    for (mpi::Request& started : requests) turn.wait([&] { return started.done(); });
  }
};

}  // namespace

std::unique_ptr<Link> make_mpi_link(Device& device, std::size_t box_bytes) {
  return std::make_unique<MpiLink>(device, box_bytes);
}

}  // namespace jaxmpi::links
