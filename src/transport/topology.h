// Which ranks share a node.
#pragma once

#include <span>
#include <vector>

namespace jaxmpi {

// Nodes are numbered in order of their first ranks, their leaders.
class Topology {
 public:
  Topology(int rank, std::vector<int> node_of);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(node_of_.size()); }
  int node_count() const { return static_cast<int>(node_starts_.size()) - 1; }
  int node() const { return node_of_[rank_]; }
  int node_of(int rank) const { return node_of_[rank]; }
  int node_rank() const { return node_rank_of_[rank_]; }
  int node_rank_of(int rank) const { return node_rank_of_[rank]; }
  int node_size() const { return static_cast<int>(members(node()).size()); }

  // All ranks, node after node, and where in that list our node starts.
  std::span<const int> ranks_by_node() const { return ranks_by_node_; }
  int node_start() const { return node_starts_[node()]; }
  std::span<const int> members(int node) const {
    return ranks_by_node().subspan(node_starts_[node], node_starts_[node + 1] - node_starts_[node]);
  }

  // Each node's part of a buffer that has `count` elements for each of `ranks_by_node()`.
  struct Shares {
    std::vector<int> counts;
    std::vector<int> starts;
  };
  Shares node_shares(int count) const;

 private:
  int rank_;
  std::vector<int> node_of_;
  std::vector<int> node_rank_of_;
  std::vector<int> ranks_by_node_;
  std::vector<int> node_starts_;
};

}  // namespace jaxmpi
