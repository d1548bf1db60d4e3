#include "uneven/known_counts.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "collectives/moves.h"
#include "collectives/node.h"

namespace jaxmpi {
namespace {

Shares one_share(int peer, Range rows) {
  return rows.size() == 0 ? Shares{} : Shares{.others = {{peer, rows}}};
}

struct Rooted {
  Shares part;
  Shares whole;
};

Rooted rooted(const Turn& turn, Counts counts, int root) {
  const Range rows{0, static_cast<std::size_t>(counts[turn.rank()])};
  if (turn.rank() != root) return {one_share(root, rows), {}};
  return {{.own = rows}, shares_of_counts(counts, root)};
}

// Up a binomial tree to rank 0 and then to all, so that no rank has more than log2(ranks) peers.
void allgatherv_by_tree(Turn& turn, Columns columns, Counts counts) {
  std::vector<std::size_t> starts(counts.size() + 1);
  std::partial_sum(counts.begin(), counts.end(), starts.begin() + 1);
  const auto rows_of = [&](int first, int ranks) {
    return Range{starts[first], starts[first + std::min(ranks, turn.size() - first)]};
  };
  const int rank = turn.rank();
  move_rows(turn, columns, {.own = {0, rows_of(rank, 1).size()}}, {.own = rows_of(rank, 1)});

  std::vector<Column> results;
  std::vector<Leaf> leaves;
  for (const Column& column : columns) {
    results.push_back({column.output, column.output, column.row_bytes});
    leaves.push_back({column.output, column.output, starts.back() * column.row_bytes});
  }
  Shares children;
  int reach = 1;
  for (; (rank & reach) == 0 && reach < turn.size(); reach *= 2) {
    const int child = rank + reach;
    if (child < turn.size() && rows_of(child, reach).size() != 0) {
      children.others.push_back({child, rows_of(child, reach)});
    }
  }
  move_rows(turn, results, {}, children);
  if (rank != 0) move_rows(turn, results, one_share(rank - reach, rows_of(rank, reach)), {});
  bcast(turn, Payload(leaves), 0);
}

}  // namespace

void allgatherv(Turn& turn, Columns columns, Counts counts) {
  constexpr int kMostRanksSentToDirectly = 8;
  const bool is_small = turn.node_local() && turn.size() <= kMostRanksSentToDirectly;
  if (!is_small && !Node(turn).is_everyone()) return allgatherv_by_tree(turn, columns, counts);
  const Shares whole = shares_of_counts(counts, turn.rank());
  Shares part{.own = {0, whole.own.size()}};
  for (int peer = 0; peer < turn.size() && part.own.size() != 0; ++peer) {
    if (peer != turn.rank()) part.others.push_back({peer, part.own});
  }
  move_rows(turn, columns, part, whole);
}

void gatherv(Turn& turn, Columns columns, Counts counts, int root) {
  const auto [part, whole] = rooted(turn, counts, root);
  move_rows(turn, columns, part, whole);
}

void scatterv(Turn& turn, Columns columns, Counts counts, int root) {
  const auto [part, whole] = rooted(turn, counts, root);
  move_rows(turn, columns, whole, part);
}

}  // namespace jaxmpi
