// CUDA IPC, for the ranks of one host: each copies straight from the others' outboxes.
#include <list>
#include <mutex>
#include <vector>

#include "device/cuda_driver.h"
#include "links/link.h"
#include "links/notes.h"

namespace jaxmpi::links {
namespace {

// Smaller allocations share their pages with others, which would be exported along with them.
constexpr std::size_t kPageBytes = 2UZ << 20U;

// Memory must not be freed while another process has it open, and ranks close their links at
// different times. So an exported outbox is never freed, but goes to the next link.
class Spares {
 public:
  device::Memory take(Device& device, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    for (auto spare = spares_.begin(); spare != spares_.end(); ++spare) {
      const Device& owner = *spare->memory.get_deleter().device;
      if (spare->bytes != bytes || !device.shares_memory_with(owner)) continue;
      device::Memory memory = std::move(spare->memory);
      spares_.erase(spare);
      return memory;
    }
    return allocate(device, device::Side::kDevice, round_up(bytes, kPageBytes));
  }

  void give(device::Memory memory, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    spares_.push_back({std::move(memory), bytes});
  }

 private:
  struct Spare {
    device::Memory memory;
    std::size_t bytes;
  };

  std::mutex mutex_;
  std::list<Spare> spares_;
};

Spares& spares = *new Spares;

class IpcLink final : public Link {
 public:
  IpcLink(Device& device, std::size_t box_bytes)
      : Link(device, box_bytes, spares.take(device, box_bytes)) {
    driver_.export_memory(&handle_, cuda::address_of(outbox()));
  }

  ~IpcLink() override {
    for (const cuda::Address address : outboxes_) {
      if (address != 0) driver_.close_import.unchecked(address);
    }
    spares.give(take_outbox(), box_bytes());
  }

  void connect(Turn& turn, Device& /*device*/) override {
    const std::vector<cuda::IpcHandle> handles = from_everyone(turn, handle_);
    for (int rank = 0; rank < turn.size(); ++rank) {
      cuda::Address address = 0;
      if (rank != turn.rank()) {
        driver_.import_memory(&address, handles[rank], cuda::kEnablePeerAccess);
      }
      outboxes_.push_back(address);
    }
  }

  void move(Turn& turn, Device& device, Parcels sends, Parcels receives) override {
    std::vector<Note> readers;
    std::vector<Note> writers;
    for (const Parcel& parcel : sends) readers.push_back({parcel.peer, parcel.offset});
    for (const Parcel& parcel : receives) writers.push_back({parcel.peer});

    if (!sends.empty()) device.finish();
    swap_notes(turn, readers, writers);  // it is ready, at this offset
    for (std::size_t index = 0; index < receives.size(); ++index) {
      const auto& [peer, offset, bytes] = receives[index];
      const cuda::Address source = outboxes_[peer] + writers[index].value;
      device.copy(inbox() + offset, reinterpret_cast<const std::byte*>(source), bytes);
    }
    if (!receives.empty()) device.finish();
    swap_notes(turn, writers, readers);  // it has been read
  }

 private:
  const cuda::Driver& driver_ = cuda::driver();
  cuda::IpcHandle handle_{};
  std::vector<cuda::Address> outboxes_;  // by rank
};

}  // namespace

std::unique_ptr<Link> make_ipc_link(Device& device, std::size_t box_bytes) {
  return std::make_unique<IpcLink>(device, box_bytes);
}

}  // namespace jaxmpi::links
