#include "transport/handshake.h"

#include "transport/communicator.h"

namespace jaxmpi {

// After each round, a rank has heard from twice as many.
bool Handshake::advance() {
  const Topology& topology = communicator_.topology();
  const mpi::Handle handle = among_leaders_ ? communicator_.leaders() : communicator_.everyone();
  const int size = among_leaders_ ? topology.node_count() : topology.size();
  const int self = among_leaders_ ? topology.node() : topology.rank();
  const mpi::Library& mpi = mpi::library();
  for (; distance_ < size && !dissenter_; distance_ *= 2) {
    const int source = (self - distance_ + size) % size;
    if (!std::exchange(is_in_round_, true)) {
      mpi.irecv(&theirs_, sizeof theirs_, mpi.byte(), source, Communicator::kHandshakeTag, handle,
                receive_.start());
      mpi.isend(&ours_, sizeof ours_, mpi.byte(), (self + distance_) % size,
                Communicator::kHandshakeTag, handle, send_.start());
    }
    if (!receive_.done() || !send_.done()) return false;
    is_in_round_ = false;
    if (theirs_ != ours_) dissenter_ = among_leaders_ ? topology.members(source)[0] : source;
  }
  return true;
}

}  // namespace jaxmpi
