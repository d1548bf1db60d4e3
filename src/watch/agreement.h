// Checks, beside the data, that the ranks of a group make the same collective calls.
//
// Each rank tells its two neighbours how far it has come. Whichever of a pair is ahead can compare.
// If they differ, they find the first call in which they do.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "watch/group.h"
#include "watch/post.h"
#include "watch/state.h"

namespace jaxmpi {

struct Progress {
  std::int64_t rank;
  Position position;
  bool is_hearsay = false;  // from rank 0, which has seen that it differs
};

Position position_of(const Group& group);

class Agreement {
 public:
  Agreement(Post& post, int rank) : post_(post), rank_(rank) {}

  void add(const std::shared_ptr<Group>& group);
  void remove(const Group& group) { groups_.erase(group.id); }

  // Whether both neighbours have come exactly as far, and been told that we have.
  bool is_settled(const Group& group);

  void advance();
  void dispute(const Group& group, int peer);

  // Gives the reason if the job must end.
  std::optional<std::string> read(const Note& note);

 private:
  struct Neighbour {
    Position latest{};
    std::optional<Position> unchecked{};  // the oldest that we have yet to reach
  };
  struct Followed {
    std::shared_ptr<Group> group;  // null while only others have made it
    std::map<int, Neighbour> neighbours;
    Position told;
    bool disputed = false;
  };

  void check(Followed& followed, int peer, std::optional<Position>& unchecked);

  Post& post_;
  int rank_;
  std::map<std::int64_t, Followed> groups_;
};

}  // namespace jaxmpi
