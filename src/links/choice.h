// Which link the ranks of a communicator use, and why not the faster ones.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "links/link.h"

namespace jaxmpi::links {

// In order of preference. The last has no link: whole arrays go to the host and back.
enum class Path : std::uint8_t { kAuto, kNccl, kIpc, kMpi, kHost, kWhole };
inline constexpr auto kPathNames =
    std::to_array<std::string_view>({"auto", "nccl", "ipc", "mpi", "host", "whole"});
constexpr std::string_view name_of(Path path) { return kPathNames[std::to_underlying(path)]; }

// Why this process's MPI must not be given a platform's memory. Empty if it may be.
void set_mpi_objection(device::Platform platform, std::string objection);

class Choice {
 public:
  // The communicator's, for the current settings, or null if that has no link. Its first use is
  // collective.
  static Choice* of(Communicator& communicator, const Caller& caller, Device& device);

  Choice(Turn& turn, Device& device, Path wanted, std::size_t box_bytes);
  ~Choice();

  Path path() const { return path_; }
  bool is_forced() const { return wanted_ != Path::kAuto; }
  bool is_a_gpu_shared() const { return is_a_gpu_shared_; }
  Link* link() const { return link_.get(); }
  const std::vector<std::pair<Path, std::string>>& objections() const { return objections_; }

  // The boxes serve one stream after another, as XLA may move between them.
  void begin_use(Device& device);
  void end_use() { last_mark_ = last_device_->mark(); }

 private:
  Path wanted_;
  std::size_t box_bytes_;
  Path path_ = Path::kWhole;
  bool is_a_gpu_shared_ = false;
  std::unique_ptr<Link> link_;
  std::vector<std::pair<Path, std::string>> objections_;
  Device* last_device_;
  Device::Mark last_mark_;
};

// One collective call's use of a link.
class Passage {
 public:
  Passage(Turn& turn, Device& device, Choice& choice)
      : turn(turn), device(device), link(*choice.link()), choice_(choice) {
    choice.begin_use(device);
  }
  Passage(const Passage&) = delete;
  Passage& operator=(const Passage&) = delete;
  ~Passage();

  // For work that is about to be queued, and writes to it.
  std::byte* outbox() const {
    link.reclaim_outbox(device);
    return link.outbox();
  }

  void move(Parcels sends, Parcels receives) const { link.move(turn, device, sends, receives); }

  // The boxes, cut into so many equal slots.
  std::size_t slot_bytes(std::size_t slots) const;

  Turn& turn;
  Device& device;
  Link& link;

 private:
  Choice& choice_;
};

// A rank on a link and one on the host speak different protocols, and must not seem to agree.
inline Caller on_link(Caller caller) {
  caller.signature = mix(caller.signature, settings.device_path.load() + 1);
  return caller;
}

}  // namespace jaxmpi::links
