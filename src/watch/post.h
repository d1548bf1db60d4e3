// The notes that the ranks' watches send each other, on an MPI communicator of their own.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <string>

#include "mpi/listener.h"
#include "watch/wire.h"

namespace jaxmpi {

enum class Topic : std::uint8_t {
  kProgress,      // a Position
  kHistory,       // a History, after a Position that differed
  kDispute,       // a Dispute: the first call in it that differs
  kNudge,         // to rank 0: a wait has become long
  kRollCall,      // from rank 0
  kState,         // the answer
  kSent,          // at the end: how many messages went to the addressee
  kAllReceived,   // the answer
  kAskForFloor,   // to rank 0: may this rank say why the job ends?
  kFloorIsYours,  // the answer, for the first to ask
};

struct Note {
  int from;
  Topic topic;
  std::string body;

  template <class T>
  T read() const {
    std::string_view bytes = body;
    return wire::take<T>(bytes);
  }
};

// Never blocks. Notes between two ranks keep their order.
class Post {
 public:
  Post(mpi::Handle communicator, int rank) : communicator_(communicator), rank_(rank) {}

  template <class Body = char>
  void send(int to, Topic topic, const Body& body = {}) {
    std::string bytes;
    wire::put(bytes, body);
    send_bytes(to, topic, bytes);
  }

  std::optional<Note> receive();

  // Moves sends on, and says whether all have left.
  bool is_flushed();

  void close() { listener_.finish(); }

 private:
  struct Frame {
    std::string bytes;
    mpi::Request request;
  };

  void send_bytes(int to, Topic topic, std::string_view bytes);

  mpi::Handle communicator_;
  int rank_;
  std::list<Frame> outgoing_;
  mpi::Listener listener_;
  std::string incoming_;
  std::map<int, std::string> unfinished_;  // by sender
};

}  // namespace jaxmpi
