#include "uneven/routing.h"

#include <algorithm>
#include <array>
#include <format>
#include <limits>
#include <optional>
#include <string>
#include <utility>

#include "base/error.h"
#include "collectives/moves.h"
#include "collectives/reductions.h"
#include "uneven/announcement.h"

namespace jaxmpi {
namespace {

struct Complaint {
  static constexpr std::uint32_t kGravest = std::numeric_limits<std::uint32_t>::max();

  std::uint32_t weight = 0;  // 0 for none
  std::string text{};
};

// If any rank has a complaint, all throw the one that weighs most.
void settle(Turn& turn, const Complaint& ours) {
  std::uint64_t worst =
      std::uint64_t{ours.weight} << 32U | ~static_cast<std::uint32_t>(turn.rank());
  auto* bytes = reinterpret_cast<std::byte*>(&worst);
  Leaf leaf{bytes, bytes, sizeof worst, Dtype::kUint64};
  allreduce(turn, Payload(leaf), {Reduction::kMax});
  if (worst >> 32U == 0) return;

  std::array<char, 256> text{};
  ours.text.copy(text.data(), text.size() - 1);
  bytes = reinterpret_cast<std::byte*>(text.data());
  leaf = {bytes, bytes, text.size()};
  bcast(turn, Payload(leaf), static_cast<int>(~static_cast<std::uint32_t>(worst)));
  fail(text.data());
}

struct RoutePlan {
  Shares outgoing;
  Shares incoming;
};

// `find_outgoing` may throw on some ranks only.
template <class FindOutgoing>
RoutePlan agree_on_plan(Turn& turn, std::size_t capacity, FindOutgoing find_outgoing) {
  RoutePlan plan;
  Complaint complaint;
  try {
    plan.outgoing = find_outgoing();
  } catch (const Error& error) {
    complaint = {Complaint::kGravest, error.what()};
  }
  auto [incoming, all_is_well] =
      announce(turn, plan.outgoing, complaint.weight == 0 ? std::optional(capacity) : std::nullopt);
  plan.incoming = std::move(incoming);
  if (all_is_well) return plan;
  const std::size_t needed = plan.incoming.row_count();
  if (needed > capacity && complaint.weight == 0) {
    complaint = {static_cast<std::uint32_t>(std::min<std::size_t>(needed, Complaint::kGravest - 1)),
                 std::format("overflow: rank {} needs a capacity of {} rows, but has {}",
                             turn.rank(), needed, capacity)};
  }
  settle(turn, complaint);
  return plan;
}

// No row before `first_padding` is padding.
void carry_out(Turn& turn, Columns columns, const Routing& routing, const RoutePlan& plan,
               std::size_t first_padding) {
  if (routing.backward) {
    zero_rows(columns, {first_padding, routing.rows});
    move_rows(turn, columns, plan.incoming, plan.outgoing);
  } else {
    move_rows(turn, columns, plan.outgoing, plan.incoming);
    zero_rows(columns, {plan.incoming.row_count(), routing.capacity});
  }
}

}  // namespace

void alltoallv(Turn& turn, Columns columns, const Routing& routing,
               std::span<const std::int32_t> counts, std::span<std::int32_t> received) {
  const RoutePlan plan = agree_on_plan(turn, routing.capacity, [&] {
    const auto least = std::min_element(counts.begin(), counts.end());
    if (*least < 0) {
      fail("counts[", least - counts.begin(), "] is ", *least, " on rank ", turn.rank(),
           "; a count must not be negative");
    }
    Shares shares = shares_of_counts(counts, turn.rank());
    if (shares.row_count() > routing.rows) {
      fail("counts add up to ", shares.row_count(), " on rank ", turn.rank(), ", but x has only ",
           routing.rows, " rows");
    }
    return shares;
  });
  carry_out(turn, columns, routing, plan, plan.outgoing.row_count());

  std::fill(received.begin(), received.end(), 0);
  received[turn.rank()] = static_cast<std::int32_t>(plan.incoming.own.size());
  for (const auto& [peer, rows] : plan.incoming.others) {
    received[peer] = static_cast<std::int32_t>(rows.size());
  }
}

std::size_t route(Turn& turn, Columns columns, const Routing& routing,
                  std::span<const std::int32_t> destinations) {
  const RoutePlan plan = agree_on_plan(turn, routing.capacity, [&] {
    return shares_of_destinations(destinations, turn.rank(), turn.size(),
                                  turn.communicator().row_order());
  });
  std::size_t first_padding = routing.rows;
  if (routing.backward && plan.outgoing.row_count() < routing.rows) {
    first_padding =
        std::find(destinations.begin(), destinations.end(), kPadding) - destinations.begin();
  }
  carry_out(turn, columns, routing, plan, first_padding);
  return plan.incoming.row_count();
}

}  // namespace jaxmpi
