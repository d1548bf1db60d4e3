// Collectives among the ranks of one node. They go in rounds, a chunk of the payload each, and a
// rank sends ahead of what it takes, so copying in overlaps with reading out. A range of the input
// has always left before the same range of the output is written, so they work in place.
#pragma once

#include <span>

#include "kernels/reduce.h"
#include "transport/payload.h"
#include "transport/turn.h"

namespace jaxmpi {

// Consecutive ranks of the node.
struct Ranks {
  int begin = 0;
  int end = 0;

  static Ranks only(int rank) { return {rank, rank + 1}; }
  int size() const { return end - begin; }
  bool contains(int rank) const { return begin <= rank && rank < end; }
  int count_without(int rank) const { return size() - (contains(rank) ? 1 : 0); }
  int first_but(int rank) const { return begin == rank ? begin + 1 : begin; }
};

// Whom this rank sends to and hears from. To keep its own input, it names itself in both.
struct Pattern {
  Ranks targets;
  Ranks sources;
  bool block_per_target = false;  // the input holds one for each rank
  bool block_per_source = false;  // the output does
  bool zero_output = false;       // for a rank with no sources

  int block_for(int target) const { return block_per_target ? target : 0; }
  int block_from(int source) const { return block_per_source ? source : 0; }
  int readers_of(int rank) const { return targets.count_without(rank); }
};

struct Fold {
  Reduction reduction = Reduction::kSum;
  int divisor = 1;
};

// Folds a range of the stream. A null piece stands for our own input, in `own_block`. The result
// goes to `to`, laid out as the stream is, or else to the output. `gift` is the piece, if any,
// whose chunk is now ours.
void fold_range(const Payload& payload, Range range, std::span<const std::byte* const> pieces,
                int own_block, Fold fold, std::byte* to = nullptr, const std::byte* gift = nullptr);

class Node {
 public:
  // With `alone`, or with the node-local path off, each rank is a node of its own.
  explicit Node(Turn& turn, bool alone = false)
      : turn_(turn),
        topology_(turn.node_local() && !alone ? turn.communicator().topology()
                                              : turn.communicator().flat_topology()),
        rank_(topology_.node_rank()),
        size_(topology_.node_size()) {}

  const Topology& topology() const { return topology_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  bool is_everyone() const { return size_ == turn_.size(); }
  bool leads() const { return rank_ == 0; }
  Ranks all() const { return {0, size_}; }

  // The MPI communicator of one rank from each node, numbered as the nodes are.
  mpi::Handle leaders() const {
    const bool everyone_leads = topology_.node_count() == turn_.size();
    return everyone_leads ? turn_.communicator().everyone() : turn_.communicator().leaders();
  }

  Pattern fan_out(int root) const { return {rank_ == root ? all() : Ranks{}, Ranks::only(root)}; }
  Pattern fan_in(int root) const { return {Ranks::only(root), rank_ == root ? all() : Ranks{}}; }

  void move(const Payload& payload, const Pattern& pattern) {
    if (is_short(payload)) return move_short(payload.leaves()[0], pattern);
    if (payload.bytes() >= kSmallestLoan) return move_large(payload, pattern);
    take_and_send(payload, pattern, /*sends=*/true);
  }

  // For a node that is everyone.
  void gather(const Payload& payload, int root);

  // Moves blocks that each rank holds, or has room for, at `data`.
  void pass_on(std::byte* data, std::size_t block_bytes, const Pattern& pattern) {
    Leaf leaf{data, data, block_bytes};
    move(Payload(leaf), pattern);
  }

  // Folds what the sources send, in the order of their ranks. With none, that is the identity.
  void fold(const Payload& payload, const Pattern& pattern, Fold fold);

  // Folds all ranks' inputs into the outputs of `receivers`. Other outputs are zeroed.
  void reduce(const Payload& payload, Fold fold, Ranks receivers);

 private:
  static constexpr std::size_t kSmallestLoan = 64UZ << 10U;

  using Pieces = std::span<const std::byte*>;

  // One array that fits in a slot needs neither a chunk nor rounds, which are a fifth of its cost.
  bool is_short(const Payload& payload) const {
    return size_ > 1 && payload.leaves().size() == 1 && payload.bytes() > 0 &&
           payload.bytes() <= turn_.communicator().lane().inline_bytes();
  }
  void post_short(const Leaf& leaf, const Pattern& pattern);
  void move_short(const Leaf& leaf, const Pattern& pattern);

  std::size_t round_bytes(const Payload& payload, const Pattern& pattern) const;
  template <class Fill, class Sent, class Use, class Both>
  void run_rounds(const Payload& payload, const Pattern& pattern, bool sends, Fill fill, Sent sent,
                  Use use, Both both);
  template <class Both>
  bool relay(const Payload& payload, const Pattern& pattern, Range taken, Range sent, Both both);
  template <class Copy>
  void move_with(const Payload& payload, const Pattern& pattern, bool sends, Copy copy);
  void take_and_send(const Payload& payload, const Pattern& pattern, bool sends);
  void move_large(const Payload& payload, const Pattern& pattern);
  void lend(const Leaf& leaf, const Pattern& pattern);
  std::uint64_t await_replies(Ranks borrowers);
  template <class Move>
  void move_by_choice(LendingChoice& choice, Ranks borrowers, Move move);
  template <class Use>
  void use_loan(int lender, Use use);
  void borrow(int source, std::span<std::byte> room);
  void reduce_in_parts(const Payload& payload, Fold fold, Ranks receivers);

  std::byte* claim();
  void copy_in(const Payload& payload, int block, Range range, std::byte* chunk);
  void post(int peer, std::span<const std::byte> data, bool is_only_use = false);
  std::span<const std::byte> peek(int peer);
  Pieces peek(Ranks sources, Pieces room);
  void release(Ranks sources);

  Turn& turn_;
  const Topology& topology_;
  int rank_;
  int size_;
  bool has_taken_chunks_ = false;  // from a rank that did not lend
};

}  // namespace jaxmpi
