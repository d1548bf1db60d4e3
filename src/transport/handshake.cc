#include "transport/handshake.h"

#include "transport/turn.h"

namespace jaxmpi {

void shake_hands(Turn& turn, bool among_leaders) {
  const Communicator& communicator = turn.communicator();
  const Topology& topology = communicator.topology();
  const mpi::Handle handle = among_leaders ? communicator.leaders() : communicator.everyone();
  const int size = among_leaders ? topology.node_count() : turn.size();
  const int self = among_leaders ? topology.node() : turn.rank();
  const mpi::Library& mpi = mpi::library();
  const std::uint64_t ours = turn.label();
  // After each round, a rank has heard from twice as many.
  for (int distance = 1; distance < size; distance *= 2) {
    const int source = (self - distance + size) % size;
    std::uint64_t theirs = 0;
    mpi::Request send;
    mpi::Request receive;
    mpi.irecv(&theirs, sizeof theirs, mpi.byte(), source, Communicator::kHandshakeTag, handle,
              receive.start());
    mpi.isend(&ours, sizeof ours, mpi.byte(), (self + distance) % size, Communicator::kHandshakeTag,
              handle, send.start());
    turn.wait([&] { return receive.done() && send.done(); });
    turn.expect_label(among_leaders ? topology.members(source)[0] : source, theirs);
  }
}

}  // namespace jaxmpi
