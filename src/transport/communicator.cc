#include "transport/communicator.h"

#include <cstdint>
#include <numeric>

#include "base/error.h"
#include "transport/mailbox.h"
#include "watch/watch.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kPageBytes = 4096;
// A reduction has four chunks in use at once. Each unreceived message holds one.
constexpr ChunkPool::Stock kForCollectives{.chunks = 8, .fewest = 4};
constexpr ChunkPool::Stock kForMessages{.chunks = 10, .fewest = 8};

std::size_t lane_bytes(std::size_t node_size, std::size_t chunk_bytes, ChunkPool::Stock stock) {
  return round_up(Lane::segment_bytes(static_cast<int>(node_size), chunk_bytes, stock), kPageBytes);
}

std::optional<Lane> open_lane(const CommunicatorParts& parts, int node_rank, std::size_t offset,
                              ChunkPool::Stock stock) {
  if (parts.segments.empty()) return std::nullopt;
  std::vector<std::byte*> segments;
  for (std::byte* segment : parts.segments) {
    // Mappings start on a page, so every process skips the same number of bytes.
    const auto address = reinterpret_cast<std::uintptr_t>(segment);
    segments.push_back(segment + (round_up(address, kPageBytes) - address) + offset);
  }
  return Lane(segments, node_rank, parts.chunk_bytes, stock);
}

}  // namespace

std::size_t Communicator::segment_bytes(int node_size, std::size_t chunk_bytes) {
  return kPageBytes + lane_bytes(node_size, chunk_bytes, kForCollectives) +
         lane_bytes(node_size, chunk_bytes, kForMessages);
}

Communicator::Communicator(const CommunicatorParts& parts)
    : topology_(parts.rank, parts.node_of),
      everyone_(parts.everyone),
      leaders_(parts.leaders),
      crowded_(parts.crowded),
      can_lend_(parts.can_lend),
      spools_(parts.spools),
      first_tag_(parts.first_tag),
      group_(std::make_shared<Group>(
          parts.id, parts.rank, parts.members.empty() ? std::vector(size(), -1) : parts.members,
          parts.has_collectives)),
      lane_(open_lane(parts, topology_.node_rank(), 0, kForCollectives)),
      mailbox_(std::make_unique<Mailbox>(
          *this, open_lane(parts, topology_.node_rank(),
                           lane_bytes(parts.segments.size(), parts.chunk_bytes, kForCollectives),
                           kForMessages))) {
  if (is_watched()) Watch::get()->add(group_);
}

Communicator::~Communicator() = default;

const Topology& Communicator::flat_topology() {
  if (!flat_topology_) {
    std::vector<int> node_of(size());
    std::ranges::iota(node_of, 0);
    flat_topology_.emplace(rank(), std::move(node_of));
  }
  return *flat_topology_;
}

void Communicator::make_progress() const {
  if (!has_mpi()) return;
  int found = 0;
  mpi::Status status;
  mpi::library().iprobe(mpi::library().abi.any_source, mpi_tag(kUnusedTag), everyone_, &found,
                        &status);
}

void Communicator::refuse() const {
  const char* reason = unusable_because_;
  fail(reason != nullptr
           ? reason
           : "two threads are using one communicator at once; give each its own with dup()");
}

void Communicator::close(bool at_exit) {
  if (unusable_because_ == nullptr) {
    mailbox_->requests().expect_none();
    acquire();
    staging_ = {};  // threads may hold on to a closed communicator
    row_order_ = {};
  }
  unusable_because_ = "the communicator has been freed";
  mailbox_->close();
  // At exit JAX may have shut its devices down already, and the driver frees everything anyway.
  if (at_exit) new std::shared_ptr(device_choice_);
  device_choice_.reset();
  if (is_watched()) {
    at_exit ? Watch::get()->remove_at_exit(group_) : Watch::get()->remove(group_);
  }
}

}  // namespace jaxmpi
