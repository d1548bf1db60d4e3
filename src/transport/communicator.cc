#include "transport/communicator.h"

#include <cstdint>
#include <numeric>

#include "base/error.h"
#include "transport/mailbox.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kPageBytes = 4096;

std::size_t lane_bytes(std::size_t node_size, std::size_t chunk_bytes) {
  return round_up(Lane::segment_bytes(static_cast<int>(node_size), chunk_bytes), kPageBytes);
}

std::optional<Lane> open_lane(const CommunicatorParts& parts, int node_rank, std::size_t index) {
  if (parts.segments.empty()) return std::nullopt;
  std::vector<std::byte*> segments;
  for (std::byte* segment : parts.segments) {
    // Mappings start on a page, so every process skips the same number of bytes.
    const auto address = reinterpret_cast<std::uintptr_t>(segment);
    segments.push_back(segment + (round_up(address, kPageBytes) - address) +
                       index * lane_bytes(parts.segments.size(), parts.chunk_bytes));
  }
  return Lane(segments, node_rank, parts.chunk_bytes);
}

}  // namespace

std::size_t Communicator::segment_bytes(int node_size, std::size_t chunk_bytes) {
  return kPageBytes + 2 * lane_bytes(node_size, chunk_bytes);
}

Communicator::Communicator(const CommunicatorParts& parts)
    : topology_(parts.rank, parts.node_of),
      everyone_(parts.everyone),
      leaders_(parts.leaders),
      crowded_(parts.crowded),
      first_tag_(parts.first_tag),
      lane_(open_lane(parts, topology_.node_rank(), 0)),
      mailbox_(std::make_unique<Mailbox>(*this, open_lane(parts, topology_.node_rank(), 1))) {}

Communicator::~Communicator() = default;

const Topology& Communicator::flat_topology() {
  if (!flat_topology_) {
    std::vector<int> node_of(size());
    std::iota(node_of.begin(), node_of.end(), 0);
    flat_topology_.emplace(rank(), std::move(node_of));
  }
  return *flat_topology_;
}

void Communicator::make_progress() const {
  if (everyone_.value == 0) return;  // threads that share memory need no MPI
  int found = 0;
  mpi::Status status;
  mpi::library().iprobe(mpi::library().abi.any_source, mpi_tag(kUnusedTag), everyone_, &found,
                        &status);
}

void Communicator::close() {
  if (in_use_.exchange(true, std::memory_order_acquire)) {
    fail("the communicator cannot be freed while another thread is using it");
  }
  mailbox_->close();
  unusable_because_ = "the communicator has been freed";
  in_use_.store(false, std::memory_order_release);
}

}  // namespace jaxmpi
