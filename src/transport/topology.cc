#include "transport/topology.h"

#include <algorithm>
#include <numeric>

namespace jaxmpi {

Topology::Topology(int rank, std::vector<int> node_of)
    : rank_(rank),
      node_of_(std::move(node_of)),
      ranks_by_node_(node_of_.size()),
      node_starts_(*std::max_element(node_of_.begin(), node_of_.end()) + 2) {
  for (const int node : node_of_) node_rank_of_.push_back(node_starts_[node + 1]++);
  std::partial_sum(node_starts_.begin(), node_starts_.end(), node_starts_.begin());
  for (int other = 0; other < size(); ++other) {
    ranks_by_node_[node_starts_[node_of_[other]] + node_rank_of_[other]] = other;
  }
}

Topology::Shares Topology::node_shares(int count) const {
  Shares shares;
  for (int node = 0; node < node_count(); ++node) {
    shares.counts.push_back(count * static_cast<int>(members(node).size()));
    shares.starts.push_back(count * node_starts_[node]);
  }
  return shares;
}

}  // namespace jaxmpi
