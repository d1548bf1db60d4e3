// At its end, a rank tells its peers how many messages it has sent them. One that nobody has
// received is lost data, or a missing part of somebody's gradient.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "watch/group.h"
#include "watch/post.h"

namespace jaxmpi {

class Deliveries {
 public:
  Deliveries(Post& post, int rank) : post_(post), rank_(rank) {}

  // The group has made its last call.
  void count(const Group& group);

  // All groups have been counted.
  void announce();

  void read(const Note& note);

  // Answers the peers, once this rank has announced, and gives the reason if the job must end.
  std::optional<std::string> advance();

  bool are_confirmed() const { return unconfirmed_ == 0; }

 private:
  struct Sum {
    std::uint64_t sent = 0;
    std::uint64_t received = 0;
    SiteIndex last_sent = 0;
  };

  Post& post_;
  int rank_;
  std::map<int, std::array<Sum, 2>> sums_;  // by peer, as `Traffic::tallies`
  std::vector<Note> unanswered_;
  bool has_announced_ = false;
  int unconfirmed_ = 0;
};

}  // namespace jaxmpi
