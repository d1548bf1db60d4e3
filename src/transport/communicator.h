// A group of ranks and the ways to reach them. mpi4py makes and frees the MPI objects.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/buffer.h"
#include "base/bytes.h"
#include "base/settings.h"
#include "mpi/library.h"
#include "transport/handshake.h"
#include "transport/lane.h"
#include "transport/loan.h"
#include "transport/topology.h"
#include "watch/group.h"
#include "watch/ledger.h"

namespace jaxmpi {

class Mailbox;
namespace links {
class Choice;
}

struct CommunicatorParts {
  int rank = 0;
  std::vector<int> node_of;  // for every rank; ranks with no shared window are nodes of their own
  mpi::Handle everyone;
  mpi::Handle leaders;               // of the nodes; valid on those ranks
  std::vector<std::byte*> segments;  // of the shared window, zeroed, one for each rank of the node
  std::size_t chunk_bytes = 0;
  bool crowded = false;        // some node has more ranks than cores; the same on all ranks
  int first_tag = 0;           // of the 32768 that we use on `everyone`
  std::int64_t id = 0;         // the same on all ranks
  std::vector<int> members{};  // as the watch numbers them; empty if there is none
  bool has_collectives = true;
  bool can_lend = false;             // the ranks of this node can read each other's memory
  std::vector<std::byte*> spools{};  // one for each rank of the node, or none
};

// Whether two nodes swap data in short pieces. Long ones are kept unless they clearly lose, and
// times over a network are too noisy to trust one trial.
using SwapChoice = Choice<5, 90, 2>;

class Communicator {
 public:
  enum Tag : std::uint8_t { kUnusedTag, kHandshakeTag, kNoticeTag, kLetterTag, kFirstParcelTag };

  // Open MPI overruns a receive that is too short, so exchanges that differ must not match.
  static int exchange_tag(std::uint64_t label) { return 32767 - static_cast<int>(label % 701); }

  static std::size_t segment_bytes(int node_size, std::size_t chunk_bytes);

  explicit Communicator(const CommunicatorParts& parts);
  ~Communicator();

  int rank() const { return topology_.rank(); }
  int size() const { return topology_.size(); }
  bool crowded() const { return crowded_; }
  mpi::Handle everyone() const { return everyone_; }
  bool has_mpi() const { return everyone_.value != 0; }  // threads that share memory need none
  mpi::Handle leaders() const { return leaders_; }
  int mpi_tag(int tag) const { return first_tag_ + tag; }
  const Topology& topology() const { return topology_; }

  // The topology in which every rank is a node of its own.
  const Topology& flat_topology();

  // The peer's index in the lanes, or -1 if it is to be reached through MPI.
  int lane_index(int peer) const {
    const bool shares_memory = topology_.node_of(peer) == topology_.node() && lane_;
    return shares_memory ? topology_.node_rank_of(peer) : -1;
  }

  // By lane index. Empty if the ranks of this node cannot open each other's.
  std::span<std::byte* const> spools() const { return spools_; }

  Lane& lane() { return *lane_; }
  Group& group() const { return *group_; }
  Mailbox& mailbox() { return *mailbox_; }
  Buffer& staging(std::size_t index) { return staging_[index]; }
  Buffer& row_order() { return row_order_; }
  std::shared_ptr<links::Choice>& device_choice() { return device_choice_; }
  bool is_usable() const { return unusable_because_ == nullptr; }

  // Lets MPI move other traffic on, such as mpi4py's non-blocking messages.
  void make_progress() const;

  // Ends all use of the MPI objects, so that they can be freed. Later calls fail.
  void close(bool at_exit);

 private:
  friend class Turn;

  void acquire() {
    if (in_use_.exchange(true, std::memory_order_acquire) || unusable_because_ != nullptr) refuse();
  }
  void release() { in_use_.store(false, std::memory_order_release); }
  [[noreturn]] void refuse() const;
  bool is_watched() const { return group_->members[rank()] >= 0; }

  Topology topology_;
  std::optional<Topology> flat_topology_;
  mpi::Handle everyone_;
  mpi::Handle leaders_;
  bool crowded_;
  bool can_lend_;
  std::vector<std::byte*> spools_;
  int first_tag_;
  std::shared_ptr<Group> group_;
  Ledger ledger_;
  std::array<Predictor, 2> predictors_;  // on `everyone_` and on `leaders_`
  std::unordered_map<std::uint64_t, LendingChoice> lending_choices_;  // by signature and site
  std::unordered_map<std::uint64_t, SwapChoice> swap_choices_;        // by signature and size
  std::optional<Lane> lane_;  // for collectives; the mailbox has its own, as messages may linger
  std::unique_ptr<Mailbox> mailbox_;
  std::array<Buffer, 2> staging_;
  Buffer row_order_;  // for `route`, which would otherwise fault its pages in on every call
  std::shared_ptr<links::Choice> device_choice_;

  std::atomic<bool> in_use_ = false;
  std::atomic<const char*> unusable_because_ = nullptr;
};

}  // namespace jaxmpi
