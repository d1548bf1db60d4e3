#include "watch/agreement.h"

#include <algorithm>
#include <format>
#include <utility>
#include <vector>

namespace jaxmpi {
namespace {

struct History {
  std::int64_t group = 0;
  std::uint64_t first = 0;
  std::vector<std::uint64_t> hashes;

  auto fields() { return std::tie(group, first, hashes); }
};

// One rank's side.
struct Dispute {
  std::int64_t group = 0;
  std::uint64_t number = 0;
  bool is_first = false;  // an earlier difference may have been forgotten
  Site site;
  std::int32_t control = 0;

  auto fields() { return std::tie(group, number, is_first, site.what, site.where, control); }
};

Dispute side_of(const Group& group, std::uint64_t number, bool is_first) {
  const std::optional<Journal::Entry> entry = group.journal.at(number);
  if (!entry) return {group.id, number, false, {"a call that is too long ago to name", ""}};
  return {group.id, number, is_first, site_at(entry->site), entry->control};
}

History history_of(const Group& group) {
  History history{group.id, group.journal.count() + 1, {}};
  while (const std::optional<Journal::Entry> entry = group.journal.at(history.first - 1)) {
    history.hashes.push_back(entry->hash);
    --history.first;
  }
  std::reverse(history.hashes.begin(), history.hashes.end());
  return history;
}

Dispute first_difference(const Group& group, const History& theirs) {
  bool agreed = theirs.first == 1;
  std::uint64_t number = theirs.first;
  for (const std::uint64_t hash : theirs.hashes) {
    const std::optional<Journal::Entry> ours = group.journal.at(number);
    if (ours && ours->hash != hash) return side_of(group, number, agreed);
    agreed = ours.has_value();
    ++number;
  }
  return side_of(group, group.journal.count(), false);
}

std::string explain(int rank, Dispute ours, int peer, Dispute theirs) {
  if (peer < rank) return explain(peer, std::move(theirs), rank, std::move(ours));
  std::string text = ours.is_first && theirs.is_first
                         ? std::format("the ranks disagree on collective call {}", ours.number)
                         : "the ranks have disagreed on a call some time before these";
  text +=
      std::format(": rank {}: {}; rank {}: {}", rank, ours.site.text(), peer, theirs.site.text());
  if (ours.site.what != theirs.site.what || !ours.is_first) return text;
  if (ours.control == theirs.control) {
    return text + "; their pairs or their jm.options differ, or only one's arrays are on a GPU";
  }
  const std::string_view what = ours.site.what;
  const char* argument = what.contains("shift ")     ? "offset"
                         : what.contains("permute ") ? "first source"
                                                     : "root";
  return std::format("{}; the {} is {} on the one and {} on the other", text, argument,
                     ours.control, theirs.control);
}

}  // namespace

Position position_of(const Group& group) {
  const std::uint64_t number = group.journal.count();
  const std::optional<Journal::Entry> entry = group.journal.at(number);
  return entry ? Position{group.id, number, entry->hash} : Position{group.id};
}

void Agreement::add(const std::shared_ptr<Group>& group) {
  Followed& followed = groups_[group->id];
  followed.group = group;
  followed.told = position_of(*group);
  const int size = static_cast<int>(group->members.size());
  for (const int step : {1, size - 1}) {
    const int neighbour = group->members[(group->rank + step) % size];
    if (neighbour >= 0 && neighbour != rank_) followed.neighbours.try_emplace(neighbour);
  }
}

bool Agreement::is_settled(const Group& group) {
  const Followed& followed = groups_.at(group.id);
  const Position ours = position_of(group);
  return followed.told == ours &&
         std::all_of(followed.neighbours.begin(), followed.neighbours.end(),
                     [&](const auto& neighbour) { return neighbour.second.latest == ours; });
}

void Agreement::check(Followed& followed, int peer, std::optional<Position>& unchecked) {
  if (!unchecked || unchecked->number > followed.group->journal.count()) return;
  const std::optional<Journal::Entry> ours = followed.group->journal.at(unchecked->number);
  if (ours && ours->hash != unchecked->hash) dispute(*followed.group, peer);
  unchecked.reset();
}

void Agreement::advance() {
  for (auto& [id, followed] : groups_) {
    if (!followed.group) continue;
    const Position ours = position_of(*followed.group);
    for (auto& [peer, neighbour] : followed.neighbours) {
      if (ours != followed.told) post_.send(peer, Topic::kProgress, Progress{rank_, ours});
      std::optional<Position> latest = neighbour.latest;
      check(followed, peer, neighbour.unchecked);
      check(followed, peer, latest);
    }
    followed.told = ours;
  }
}

void Agreement::dispute(const Group& group, int peer) {
  if (!std::exchange(groups_.at(group.id).disputed, true)) {
    post_.send(peer, Topic::kHistory, history_of(group));
  }
}

std::optional<std::string> Agreement::read(const Note& note) {
  const auto group_of = [&](std::int64_t id) {
    const auto found = groups_.find(id);
    return found == groups_.end() ? nullptr : found->second.group.get();
  };
  if (note.topic == Topic::kProgress) {
    const auto [peer, position, is_hearsay] = note.read<Progress>();
    if (!is_hearsay) {
      Neighbour& neighbour = groups_[position.group].neighbours[static_cast<int>(peer)];
      neighbour.latest = position;
      if (!neighbour.unchecked) neighbour.unchecked = position;
    } else if (const Group* group = group_of(position.group)) {
      dispute(*group, static_cast<int>(peer));
    }
  } else if (note.topic == Topic::kHistory) {
    const auto theirs = note.read<History>();
    if (const Group* group = group_of(theirs.group)) {
      post_.send(note.from, Topic::kDispute, first_difference(*group, theirs));
    }
  } else {
    const auto theirs = note.read<Dispute>();
    if (const Group* group = group_of(theirs.group)) {
      return explain(rank_, side_of(*group, theirs.number, theirs.is_first), note.from, theirs);
    }
  }
  return {};
}

}  // namespace jaxmpi
