// CUDA IPC, for the ranks of one host: each copies straight from the others' outboxes.
//
// Events order the streams, so no host waits for a device. A note says that an event has been
// recorded; a stream thus only ever waits for work that is already queued, and cannot hang.
#include <list>
#include <mutex>
#include <utility>
#include <vector>

#include "device/cuda_driver.h"
#include "links/link.h"
#include "links/notes.h"

namespace jaxmpi::links {
namespace {

// Smaller allocations share their pages with others, which would be exported along with them.
constexpr std::size_t kPageBytes = 2UZ << 20U;

// What a rank shows the others.
struct Exhibit {
  cuda::Address outbox = 0;
  cuda::Event packed = nullptr;   // its own outbox is ready
  cuda::Event fetched = nullptr;  // it has read the others'
};

struct Handles {
  cuda::IpcHandle outbox;
  cuda::IpcHandle packed;
  cuda::IpcHandle fetched;
};

Handles handles_of(const Exhibit& exhibit) {
  Handles handles{};
  cuda::driver().export_memory(&handles.outbox, exhibit.outbox);
  cuda::driver().export_event(&handles.packed, exhibit.packed);
  cuda::driver().export_event(&handles.fetched, exhibit.fetched);
  return handles;
}

// Nothing may be freed while another process has it open, and ranks close their links at different
// times. So an exhibit is never freed, but goes to the next link.
class Spares {
 public:
  Exhibit take(Device& device, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    for (auto spare = spares_.begin(); spare != spares_.end(); ++spare) {
      if (spare->bytes != bytes || !device.shares_memory_with(*spare->owner)) continue;
      const Exhibit exhibit = spare->exhibit;
      spares_.erase(spare);
      return exhibit;
    }
    Exhibit exhibit;
    for (cuda::Event* event : {&exhibit.packed, &exhibit.fetched}) {
      cuda::driver().create_event(event, cuda::kEventWithoutTiming | cuda::kEventForOtherProcesses);
    }
    cuda::driver().allocate(&exhibit.outbox, round_up(bytes, kPageBytes));
    return exhibit;
  }

  void give(const Exhibit& exhibit, const Device& owner, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    spares_.push_back({exhibit, &owner, bytes});
  }

 private:
  struct Spare {
    Exhibit exhibit;
    const Device* owner;
    std::size_t bytes;
  };

  std::mutex mutex_;
  std::list<Spare> spares_;
};

Spares& spares = *new Spares;

cuda::Stream stream_of(const Device& device) { return static_cast<cuda::Stream>(device.stream()); }

class IpcLink final : public Link {
 public:
  IpcLink(Device& device, std::size_t box_bytes, const Exhibit& ours)
      : Link(device, box_bytes, reinterpret_cast<std::byte*>(ours.outbox)),
        owner_(device),
        ours_(ours),
        handles_(handles_of(ours)) {}

  ~IpcLink() override {
    for (const Note& reader : readers_)
      driver_.wait_for_event.unchecked(peers_[reader.peer].fetched);
    for (const auto& [outbox, packed, fetched] : peers_) {
      if (outbox != 0) driver_.close_import.unchecked(outbox);
      if (packed != nullptr) driver_.destroy_event.unchecked(packed);
      if (fetched != nullptr) driver_.destroy_event.unchecked(fetched);
    }
    spares.give(ours_, owner_, box_bytes());
  }

  void connect(Turn& turn, Device& /*device*/) override {
    const std::vector<Handles> handles = from_everyone(turn, handles_);
    peers_.resize(turn.size());
    for (int rank = 0; rank < turn.size(); ++rank) {
      if (rank == turn.rank()) continue;
      driver_.import_memory(&peers_[rank].outbox, handles[rank].outbox, cuda::kEnablePeerAccess);
      driver_.import_event(&peers_[rank].packed, handles[rank].packed);
      driver_.import_event(&peers_[rank].fetched, handles[rank].fetched);
    }
  }

  // As late as this, the wait is usually over before it begins.
  void reclaim_outbox(Device& device) override {
    for (; !readers_.empty(); readers_.pop_back()) {
      driver_.queue_wait(stream_of(device), peers_[readers_.back().peer].fetched, 0);
    }
  }

  void move(Turn& turn, Device& device, Parcels sends, Parcels receives) override {
    std::vector<Note> readers;
    std::vector<Note> writers;
    for (const Parcel& parcel : sends) readers.push_back({parcel.peer, parcel.offset});
    for (const Parcel& parcel : receives) writers.push_back({parcel.peer});

    if (!sends.empty()) driver_.record_event(ours_.packed, stream_of(device));
    swap_notes(turn, readers, writers);  // `packed` is recorded, for the parcel at this offset
    for (std::size_t index = 0; index < receives.size(); ++index) {
      const auto& [peer, offset, bytes] = receives[index];
      const cuda::Address source = peers_[peer].outbox + writers[index].value;
      driver_.queue_wait(stream_of(device), peers_[peer].packed, 0);
      device.copy(inbox() + offset, reinterpret_cast<const std::byte*>(source), bytes);
    }
    if (!receives.empty()) driver_.record_event(ours_.fetched, stream_of(device));
    swap_notes(turn, writers, readers);  // `fetched` is recorded
    readers_.insert(readers_.end(), readers.begin(), readers.end());
  }

 private:
  const cuda::Driver& driver_ = cuda::driver();
  const Device& owner_;
  Exhibit ours_;
  Handles handles_;
  std::vector<Exhibit> peers_;  // by rank
  std::vector<Note> readers_;   // that may still be at the outbox
};

}  // namespace

std::unique_ptr<Link> make_ipc_link(Device& device, std::size_t box_bytes) {
  const Exhibit exhibit = spares.take(device, box_bytes);
  try {
    return std::make_unique<IpcLink>(device, box_bytes, exhibit);
  } catch (const std::exception&) {
    spares.give(exhibit, device, box_bytes);
    throw;
  }
}

}  // namespace jaxmpi::links
