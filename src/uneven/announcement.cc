#include "uneven/announcement.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "collectives/moves.h"
#include "mpi/listener.h"

namespace jaxmpi {
namespace {

// The table of all counts has the square of this many.
constexpr int kMostRanksInTable = 128;

// In one step. Each rank's line of the table has its count for each rank, and then its capacity.
Announced announce_to_all(Turn& turn, const Shares& outgoing, std::optional<std::size_t> capacity) {
  const std::size_t ranks = turn.size();
  const std::size_t width = ranks + 1;
  std::vector<std::int32_t> lines((1 + ranks) * width);
  const std::span ours = std::span(lines).first(width);
  const std::span table = std::span(lines).subspan(width);
  ours[turn.rank()] = static_cast<std::int32_t>(outgoing.own.size());
  for (const auto& [peer, rows] : outgoing.others)
    ours[peer] = static_cast<std::int32_t>(rows.size());
  ours.back() = capacity ? static_cast<std::int32_t>(*capacity) : -1;
  Leaf leaf{std::as_bytes(ours).data(), std::as_writable_bytes(table).data(), ours.size_bytes()};
  allgather(turn, Payload(leaf));

  bool all_is_well = true;
  for (std::size_t target = 0; target < ranks; ++target) {
    std::int64_t needed = 0;
    for (std::size_t source = 0; source < ranks; ++source) needed += table[source * width + target];
    all_is_well &= needed <= table[target * width + ranks];
  }
  const std::span arriving = ours.first(ranks);
  for (std::size_t source = 0; source < ranks; ++source) {
    arriving[source] = table[source * width + turn.rank()];
  }
  return {shares_of_counts<std::int32_t>(arriving, turn.rank()), all_is_well};
}

struct Notice {
  std::uint64_t label = 0;
  std::int32_t source = 0;
  RowIndex rows = 0;
};

// The non-blocking consensus of Hoefler, Siebert and Lumsdaine. A synchronous send ends only when
// it is matched, and a rank joins the barrier when all of its own have, so after that none is to
// come.
std::vector<Notice> trade_notices(Turn& turn, const std::vector<Share>& shares) {
  const mpi::Library& mpi = mpi::library();
  const mpi::Handle everyone = turn.communicator().everyone();
  const int tag = turn.communicator().mpi_tag(Communicator::kNoticeTag);
  turn.lend_arrays();
  turn.prepare_for_collective(everyone);

  std::vector<Notice> sent(shares.size());
  std::vector<mpi::Request> sends(shares.size());
  for (std::size_t index = 0; index < shares.size(); ++index) {
    const auto [peer, rows] = shares[index];
    sent[index] = {turn.label(), turn.rank(), static_cast<RowIndex>(rows.size())};
    mpi.issend(&sent[index], sizeof(Notice), mpi.byte(), peer, tag, everyone, sends[index].start());
  }

  std::vector<Notice> notices;
  Notice arriving;
  const std::span room = std::as_writable_bytes(std::span(&arriving, 1));
  mpi::Listener listener;
  const auto listen_until_done = [&](mpi::Request& request) {
    turn.wait([&] {
      while (listener.poll(room, tag, everyone)) notices.push_back(arriving);
      return request.done();
    });
  };
  for (mpi::Request& send : sends) listen_until_done(send);
  mpi::Request barrier;
  mpi.barrier.start(everyone, barrier.start());
  listen_until_done(barrier);
  if (listener.finish()) notices.push_back(arriving);
  return notices;
}

// A rank sends a message to each of its peers, and joins one barrier.
Shares announce_to_peers(Turn& turn, const Shares& outgoing) {
  std::vector<Notice> notices = trade_notices(turn, outgoing.others);
  notices.push_back({turn.label(), turn.rank(), static_cast<RowIndex>(outgoing.own.size())});
  std::sort(notices.begin(), notices.end(),
            [](const Notice& a, const Notice& b) { return a.source < b.source; });
  Shares incoming;
  for (Range rows; const Notice& notice : notices) {
    turn.expect_label(notice.source, notice.label);
    rows = {rows.end, rows.end + notice.rows};
    if (notice.source == turn.rank()) {
      incoming.own = rows;
    } else {
      incoming.others.push_back({notice.source, rows});
    }
  }
  return incoming;
}

}  // namespace

Announced announce(Turn& turn, const Shares& outgoing, std::optional<std::size_t> capacity) {
  const bool is_small = turn.size() == 1 || (turn.node_local() && turn.size() <= kMostRanksInTable);
  return is_small ? announce_to_all(turn, outgoing, capacity)
                  : Announced{announce_to_peers(turn, outgoing)};
}

}  // namespace jaxmpi
