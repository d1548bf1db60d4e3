// What a rank says of itself when rank 0 calls the roll. Ranks are numbered as in the watch.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace jaxmpi {

// How far a rank has come in a group's collectives.
struct Position {
  std::int64_t group = 0;
  std::uint64_t number = 0;
  std::uint64_t hash = 0;

  bool operator==(const Position&) const = default;
};

struct LongWait {
  std::int64_t group = 0;
  std::uint64_t number = 0;    // of the collective, or 0 in a point-to-point call
  std::vector<int> senders{};  // from whom a matching message would do
  std::vector<int> others{};   // who else must act: a receiver, or all who are to form a group
  std::string text{};
  bool may_end_unseen = false;  // data is on its way, or a rank that is not listed can end it
  std::uint64_t serial = 0;
  double seconds = 0;
  bool stalled = false;
  bool timed_out = false;

  auto fields() {
    return std::tie(group, number, senders, others, text, may_end_unseen, serial, seconds, stalled,
                    timed_out);
  }
};

// Point-to-point messages so far.
struct Flow {
  std::int64_t group;
  std::int64_t peer;
  std::uint64_t sent;
  std::uint64_t arrived;
};

struct State {
  std::uint64_t roll = 0;  // 0 for a rank that did not answer
  bool exited = false;
  bool threaded = false;  // so another thread may use another communicator while one waits
  std::string error{};    // that the program has yet to see, and until then fails all its calls
  std::vector<LongWait> waits{};
  std::vector<Position> positions{};
  std::vector<Flow> flows{};
  bool receiving = false;  // a long message is coming in, whatever this rank waits for

  auto fields() {
    return std::tie(roll, exited, threaded, error, waits, positions, flows, receiving);
  }
};

}  // namespace jaxmpi
