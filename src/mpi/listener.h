// Messages from any rank. It probes, and posts a receive only for what is there: with a standing
// receive from MPI_ANY_SOURCE, MPICH over UCX can hang.
#pragma once

#include <span>
#include <utility>

#include "mpi/library.h"

namespace jaxmpi::mpi {

class Listener {
 public:
  // Whether a message has now arrived in `room`, which must stay the same until one has.
  bool poll(std::span<std::byte> room, int tag, Handle communicator) {
    if (!is_receiving_) {
      const Library& mpi = library();
      int found = 0;
      std::intptr_t message = 0;
      Status status;
      mpi.improbe(mpi.abi.any_source, tag, communicator, &found, &message, &status);
      if (found == 0) return false;
      mpi.imrecv(room.data(), static_cast<int>(room.size()), mpi.byte(), &message,
                 request_.start());
    }
    is_receiving_ = !request_.done();
    return !is_receiving_;
  }

  // The next message is to come from `source`, which must send one. It then arrives in `room`
  // directly, where after a probe MPI would have copied it twice.
  void expect(int source, std::span<std::byte> room, int tag, Handle communicator) {
    if (std::exchange(is_receiving_, true)) return;
    library().irecv(room.data(), static_cast<int>(room.size()), library().byte(), source, tag,
                    communicator, request_.start());
  }

  // Waits for a message that is on its way into the room, and says whether there was one.
  bool finish() {
    while (!request_.done()) {
    }
    return std::exchange(is_receiving_, false);
  }

 private:
  Request request_;
  bool is_receiving_ = false;
};

}  // namespace jaxmpi::mpi
