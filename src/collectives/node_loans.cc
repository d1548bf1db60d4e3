// The part of `Node` that moves a large array by lending it.
#include <algorithm>

#include "base/clock.h"
#include "collectives/node.h"

namespace jaxmpi {

// The reply ends the loan, and says how long the copy took.
void Node::borrow(int source, std::span<std::byte> room) {
  const std::uint64_t start = ticks();
  read_as<Loan>(peek(source).data()).copy_to(room);
  const std::uint64_t time = ticks() - start;
  release(Ranks::only(source));
  post(source, std::as_bytes(std::span(&time, 1)));
}

void Node::lend(const Leaf& leaf, const Pattern& pattern) {
  turn_.lend_arrays();
  for (int target = pattern.targets.begin; target < pattern.targets.end; ++target) {
    if (target == rank_) continue;
    const Loan loan = Loan::of(leaf.input_at(pattern.block_for(target), 0));
    post(target, std::as_bytes(std::span(&loan, 1)));
  }
}

// Gives the time of the slowest borrower.
std::uint64_t Node::await_replies(Ranks borrowers) {
  std::uint64_t longest = 0;
  for (int borrower = borrowers.begin; borrower < borrowers.end; ++borrower) {
    if (borrower == rank_) continue;
    longest = std::max(longest, read_as<std::uint64_t>(peek(borrower).data()));
    release(Ranks::only(borrower));
  }
  return longest;
}

void Node::move_large(const Payload& payload, const Pattern& pattern) {
  const Leaf& leaf = payload.leaves()[0];
  const bool may_lend = payload.leaves().size() == 1 && leaf.input != leaf.output &&
                        is_everyone() && pattern.readers_of(rank_) > 0;
  LendingChoice* choice = may_lend ? turn_.lending_choice() : nullptr;
  if (choice == nullptr) return take_and_send(payload, pattern, /*sends=*/true);

  const bool lends = choice->lends();
  const std::uint64_t start = turn_.working_ticks();
  if (lends) lend(leaf, pattern);
  take_and_send(payload, pattern, /*sends=*/!lends);
  const std::uint64_t ours = turn_.working_ticks() - start;
  const std::uint64_t work = lends ? std::max(ours, await_replies(pattern.targets)) : ours;
  choice->finish_call(work, ticks());
}

}  // namespace jaxmpi
