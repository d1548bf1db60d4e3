#include "uneven/announcement.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "collectives/moves.h"
#include "collectives/node.h"
#include "mpi/listener.h"

namespace jaxmpi {
namespace {

Shares announce_on_node(Turn& turn, const Shares& outgoing) {
  std::vector<RowIndex> counts(turn.size());
  counts[turn.rank()] = outgoing.own.size();
  for (const auto& [peer, rows] : outgoing.others) counts[peer] = rows.size();
  auto* bytes = reinterpret_cast<std::byte*>(counts.data());
  Leaf leaf{bytes, bytes, sizeof(RowIndex)};
  alltoall(turn, Payload(leaf));
  return shares_of_counts<RowIndex>(counts, turn.rank());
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

Shares announce_across_nodes(Turn& turn, const Shares& outgoing) {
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

Shares announce(Turn& turn, const Shares& outgoing) {
  return Node(turn).is_everyone() ? announce_on_node(turn, outgoing)
                                  : announce_across_nodes(turn, outgoing);
}

}  // namespace jaxmpi
