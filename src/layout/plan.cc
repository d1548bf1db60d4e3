#include "layout/plan.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <utility>

#include "base/error.h"

// Blocks are products of intervals, so two boxes meet where their intervals meet on every axis. The
// plan is worked out one axis at a time and then multiplied out.

namespace jaxmpi {
namespace {

// What a move is along one axis.
struct Segment {
  Index from;
  Index to;
  Index length;
};

// The segments shared with the ranks at one coordinate of the peers' grid.
struct Neighbour {
  Index coordinate;
  std::vector<Segment> segments;
};

struct AxisExchange {
  const Axis& source;
  const Axis& target;
  Index width;
  bool periodic;

  // The copies of the axis that ghosts can reach are numbered from -laps() to laps().
  Index laps() const {
    return periodic && source.length() > 0 ? (width + source.length() - 1) / source.length() : 0;
  }

  Segment segment(Index source_block, Index target_block, Index shift) const {
    const Interval held = source.block(source_block).shifted(shift);
    const Interval wanted = target.block(target_block).widened(width);
    const Interval shared = held.intersect(wanted);
    return {shared.start - held.start, shared.start - wanted.start, shared.length()};
  }

  std::vector<Neighbour> neighbours(Index own_block, bool sending) const {
    std::map<Index, std::vector<Segment>> found;
    for (Index lap = -laps(); lap <= laps(); ++lap) {
      const Index shift = lap * source.length();
      const Interval peers =
          sending ? target.blocks_around(source.block(own_block).shifted(shift).widened(width))
                  : source.blocks_around(target.block(own_block).shifted(-shift).widened(width));
      for (Index peer = peers.start; peer < peers.stop; ++peer) {
        const Segment shared =
            sending ? segment(own_block, peer, shift) : segment(peer, own_block, shift);
        if (shared.length > 0) found[peer].push_back(shared);
      }
    }
    std::vector<Neighbour> result;
    result.reserve(found.size());
    for (auto& [peer, segments] : found) result.push_back({peer, std::move(segments)});
    return result;
  }
};

// Calls `visit` with every way to choose one item from each list, in row-major order.
template <class Item, class Visit>
void for_each_choice(const std::vector<std::span<const Item>>& lists, Visit visit) {
  if (std::ranges::any_of(lists, &std::span<const Item>::empty)) return;
  std::vector<const Item*> choice(lists.size());
  std::ranges::transform(lists, choice.begin(), &std::span<const Item>::data);
  for (bool more = true; more;) {
    visit(choice);
    more = false;
    for (std::size_t axis = lists.size(); axis-- > 0 && !more;) {
      more = choice[axis] != &lists[axis].back();
      choice[axis] = more ? choice[axis] + 1 : lists[axis].data();
    }
  }
}

Move move_of(const std::vector<const Segment*>& segments) {
  Move move{Indices(segments.size()), Indices(segments.size()), Indices(segments.size())};
  for (std::size_t axis = 0; axis < segments.size(); ++axis) {
    move.from[axis] = segments[axis]->from;
    move.to[axis] = segments[axis]->to;
    move.shape[axis] = segments[axis]->length;
  }
  return move;
}

// Includes the message from the rank to itself.
std::vector<Message> messages(const std::vector<AxisExchange>& axes, const std::vector<int>& place,
                              bool sending) {
  std::vector<std::vector<Neighbour>> neighbours(axes.size());
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    neighbours[axis] = axes[axis].neighbours(place[axis], sending);
  }
  std::vector<Message> result;
  std::vector<std::span<const Segment>> segments(axes.size());
  for_each_choice<Neighbour>({neighbours.begin(), neighbours.end()}, [&](const auto& chosen) {
    Index peer = 0;
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      const Axis& peers = sending ? axes[axis].target : axes[axis].source;
      peer = peer * peers.blocks() + chosen[axis]->coordinate;
      segments[axis] = chosen[axis]->segments;
    }
    Message& message = result.emplace_back(Message{static_cast<int>(peer), {}});
    for_each_choice(segments, [&](const auto& parts) { message.moves.push_back(move_of(parts)); });
  });
  return result;
}

// Peels off the slabs of the target array that lie past a wall, so that they do not overlap.
std::vector<Box> walls_of(const std::vector<AxisExchange>& axes, const std::vector<int>& place,
                          const Indices& target_shape) {
  std::vector<Box> walls;
  Box rest{Indices(axes.size(), 0), target_shape};
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    if (axes[axis].periodic && axes[axis].target.length() > 0) continue;
    const Interval wanted = axes[axis].target.block(place[axis]).widened(axes[axis].width);
    const Interval inside = wanted.intersect({0, axes[axis].target.length()});
    const auto keep = [&](Interval cells) {
      rest.start[axis] = cells.start - wanted.start;
      rest.shape[axis] = cells.length();
    };
    for (const Interval outside :
         {Interval{wanted.start, inside.start}, {inside.stop, wanted.stop}}) {
      keep(outside);
      if (rest.volume() > 0) walls.push_back(rest);
    }
    keep(inside);
  }
  return walls;
}

std::vector<AxisExchange> pair_axes(const Decomposition& source, const Decomposition& target,
                                    const Halo& halo) {
  if (source.shape() != target.shape() || source.ranks() != target.ranks()) {
    fail("the source and the target must have the same shape and the same number of ranks");
  }
  const bool ghosts = !halo.widths.empty();
  if (ghosts && (halo.widths.size() != source.ndim() || halo.periodic.size() != source.ndim())) {
    fail("a halo needs a width and a boundary for each of the ", source.ndim(), " axes");
  }
  std::vector<AxisExchange> axes;
  for (std::size_t axis = 0; axis < source.ndim(); ++axis) {
    const Index width = ghosts ? halo.widths[axis] : 0;
    if (width < 0) fail("a halo has width ", width, "; it must be 0 or more");
    axes.push_back(
        {source.axes()[axis], target.axes()[axis], width, ghosts && halo.periodic[axis]});
  }
  return axes;
}

template <class Visit>
void for_each_move(Plan& plan, Visit visit) {
  if (plan.kept) visit(*plan.kept);
  std::ranges::for_each(plan.wrapped, visit);
  for (Message& message : plan.sends) std::ranges::for_each(message.moves, visit);
  for (Message& message : plan.receives) std::ranges::for_each(message.moves, visit);
}

}  // namespace

Index Message::volume() const {
  Index total = 0;
  for (const Move& move : moves) total += product(move.shape);
  return total;
}

Plan plan_exchange(const Decomposition& source, const Decomposition& target, int rank,
                   const Halo& halo) {
  const std::vector<AxisExchange> axes = pair_axes(source, target, halo);
  const std::vector<int> source_place = source.coordinates(rank);
  const std::vector<int> target_place = target.coordinates(rank);

  Plan plan;
  plan.source_shape = source.block(rank).shape;
  plan.target_shape = target.block(rank).shape;
  Move unwrapped;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    plan.target_shape[axis] += 2 * axes[axis].width;
    const Segment own = axes[axis].segment(source_place[axis], target_place[axis], 0);
    unwrapped.from.push_back(own.from);
    unwrapped.to.push_back(own.to);
    unwrapped.shape.push_back(own.length);
  }
  plan.sends = messages(axes, source_place, true);
  plan.receives = messages(axes, target_place, false);
  plan.zeroed = walls_of(axes, target_place, plan.target_shape);

  const auto is_own = [rank](const Message& message) { return message.peer == rank; };
  if (const auto own = std::ranges::find_if(plan.sends, is_own); own != plan.sends.end()) {
    plan.wrapped = own->moves;
    if (std::erase(plan.wrapped, unwrapped) > 0) plan.kept = unwrapped;
  }
  std::erase_if(plan.sends, is_own);
  std::erase_if(plan.receives, is_own);
  return plan;
}

Plan plan_halo_update(const Decomposition& layout, int rank, const Halo& halo) {
  Plan plan = plan_exchange(layout, layout, rank, halo);
  plan.in_place = true;
  plan.source_shape = plan.target_shape;
  plan.kept.reset();
  plan.zeroed.clear();
  for_each_move(plan, [&halo](Move& move) {
    std::ranges::transform(move.from, halo.widths, move.from.begin(), std::plus<>());
  });
  return plan;
}

Plan reversed(Plan plan) {
  plan.zeroed.clear();
  if (plan.in_place) {  // what the plan overwrites has no effect on its result
    const auto overwritten = [&plan](const Move& move) {
      plan.zeroed.push_back({move.to, move.shape});
    };
    std::ranges::for_each(plan.wrapped, overwritten);
    for (const Message& message : plan.receives) std::ranges::for_each(message.moves, overwritten);
  }
  std::swap(plan.source_shape, plan.target_shape);
  std::swap(plan.sends, plan.receives);
  for_each_move(plan, [](Move& move) { std::swap(move.from, move.to); });
  return plan;
}

}  // namespace jaxmpi
