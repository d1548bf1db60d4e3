// The part of `Node` that moves a large array by lending it.
#include <algorithm>

#include "base/clock.h"
#include "collectives/node.h"

namespace jaxmpi {

// The reply ends the loan, and says how long `use(loan)` took.
template <class Use>
void Node::use_loan(int lender, Use use) {
  const std::uint64_t start = ticks();
  use(read_as<Loan>(peek(lender).data()));
  const std::uint64_t time = ticks() - start;
  release(Ranks::only(lender));
  post(lender, std::as_bytes(std::span(&time, 1)));
}

void Node::borrow(int source, std::span<std::byte> room) {
  use_loan(source, [&](Loan loan) { loan.copy_to(room); });
}

void Node::lend(const Leaf& leaf, const Pattern& pattern) {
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

// Runs `move(lends)`, and tells the choice how long that took.
template <class Move>
void Node::move_by_choice(LendingChoice& choice, Ranks borrowers, Move move) {
  const bool lends = turn_.lends(choice);
  const std::uint64_t start = ticks();
  const std::uint64_t start_of_work = turn_.working_ticks();
  if (lends) turn_.lend_arrays();
  move(lends);
  const std::uint64_t ours = turn_.working_ticks() - start_of_work;
  const std::uint64_t work = lends ? std::max(ours, await_replies(borrowers)) : ours;
  // Ranks that swap must choose alike. If only one lends, the other has all the work.
  if (lends && has_taken_chunks_) choice.stop_until_next_trial();
  // Waiting for a rank that copies more slowly counts. Waiting longer than that is for a late one.
  const std::uint64_t now = ticks();
  choice.finish_call(std::min(now - start, 2 * work), now);
}

void Node::move_large(const Payload& payload, const Pattern& pattern) {
  const Leaf& leaf = payload.leaves()[0];
  const bool is_root = pattern.sources.size() == 1 && pattern.sources.contains(rank_);
  const bool keeps_input = leaf.input != leaf.output || (is_root && !pattern.block_per_target);
  const bool may_lend =
      payload.leaves().size() == 1 && keeps_input && is_everyone() && pattern.readers_of(rank_) > 0;
  LendingChoice* choice = may_lend ? turn_.lending_choice() : nullptr;
  if (choice == nullptr) return take_and_send(payload, pattern, /*sends=*/true);

  move_by_choice(*choice, pattern.targets, [&](bool lends) {
    if (lends) lend(leaf, pattern);
    take_and_send(payload, pattern, /*sends=*/!lends);
  });
}

// Taking in every block would leave the root all the work, so it may lend its output to be filled.
// A loan of nothing says that it will not.
void Node::gather(const Payload& payload, int root) {
  Pattern pattern = fan_in(root);
  pattern.block_per_source = true;
  const bool is_large =
      size_ > 1 && payload.leaves().size() == 1 && payload.bytes() >= kSmallestLoan;
  LendingChoice* choice = is_large ? turn_.lending_choice() : nullptr;
  if (choice == nullptr) return move(payload, pattern);

  const Leaf& leaf = payload.leaves()[0];
  if (rank_ != root) {
    if (read_as<Loan>(peek(root).data()).address != 0) {
      return use_loan(root, [&](Loan loan) { loan.fill_from({leaf.input, leaf.bytes}); });
    }
    release(Ranks::only(root));
    return take_and_send(payload, pattern, /*sends=*/true);
  }

  move_by_choice(*choice, all(), [&](bool lends) {
    for (int source = 0; source < size_; ++source) {
      const Loan loan = lends ? Loan::of(leaf.output_at(source, 0)) : Loan{};
      if (source != root) post(source, std::as_bytes(std::span(&loan, 1)));
    }
    if (lends) pattern.sources = Ranks::only(root);
    take_and_send(payload, pattern, /*sends=*/true);
  });
}

}  // namespace jaxmpi
