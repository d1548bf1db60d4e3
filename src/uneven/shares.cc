#include "uneven/shares.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace jaxmpi {

std::size_t Shares::row_count() const {
  std::size_t count = own.size();
  for (const Share& share : others) count += share.rows.size();
  return count;
}

Shares shares_of_destinations(std::span<const std::int32_t> destinations, int rank, int ranks,
                              Buffer& room) {
  const std::size_t rows = destinations.size();
  auto* order = reinterpret_cast<RowIndex*>(room.reserve(2 * rows * sizeof(RowIndex)));
  RowIndex* leavers = order + rows;

  // Most rows stay, as a rule. They are set apart without a branch, and only the rest is sorted.
  std::size_t staying = 0;
  std::size_t leaving = 0;
#pragma GCC unroll 4
  for (std::size_t row = 0; row < rows; ++row) {
    const std::int32_t destination = destinations[row];
    order[staying] = leavers[leaving] = row;
    const auto stays = static_cast<std::size_t>(destination == rank);
    staying += stays;
    leaving += static_cast<std::size_t>(destination != kPadding) - stays;
  }

  // All zero between calls, so that a call touches only the entries of its peers.
  thread_local std::vector<RowIndex> reused_tally;
  if (std::ssize(reused_tally) < ranks) reused_tally.resize(ranks);
  RowIndex* tally = reused_tally.data();
  Shares shares{.own = {0, staying}, .order = order};
  const auto clear_tally = [&] {
    for (const Share& share : shares.others) tally[share.peer] = 0;
  };

  for (const RowIndex row : std::span(leavers, leaving)) {
    const std::int32_t peer = destinations[row];
    if (peer < 0 || peer >= ranks) {
      clear_tally();
      fail("dest[", row, "] is ", peer, " on rank ", rank, "; it must be a rank from 0 to ",
           ranks - 1, ", or -1 for padding");
    }
    if (tally[peer]++ == 0) shares.others.push_back({peer});
  }
  std::sort(shares.others.begin(), shares.others.end(),
            [](const Share& a, const Share& b) { return a.peer < b.peer; });
  for (std::size_t next = staying; Share & share : shares.others) {
    share.rows = {next, next + std::exchange(tally[share.peer], next)};
    next = share.rows.end;
  }
  for (const RowIndex row : std::span(leavers, leaving)) order[tally[destinations[row]]++] = row;
  clear_tally();
  return shares;
}

}  // namespace jaxmpi
