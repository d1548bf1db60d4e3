// One message to each of some ranks and one from each of some others, all at once.
#pragma once

#include <cstddef>
#include <limits>
#include <span>

#include "transport/requests.h"
#include "transport/turn.h"

namespace jaxmpi {

struct Transfer {
  int peer;  // a rank of the communicator, not this one
  std::size_t bytes;
  bool scattered = false;  // this end packs or unpacks it in many short runs
  // A limit for pieces in shared memory: a multiple of 64, and the same at both ends.
  std::size_t largest_piece = std::numeric_limits<std::size_t>::max();
};

// Makes and uses messages a piece at a time, so that none need exist whole. A message's pieces come
// in order, and each starts at a multiple of 64 bytes; pieces of different messages interleave.
class Packer {
 public:
  virtual void pack(std::size_t send, std::size_t offset, std::span<std::byte> piece) = 0;
  virtual void unpack(std::size_t receive, std::size_t offset,
                      std::span<const std::byte> piece) = 0;
  // Called once, when the first pieces are on their way and before any is unpacked.
  virtual void meanwhile() {}
  // Where a message lies, if it is one run of the caller's memory. MPI then reads or writes it
  // there, and only its first piece is packed or unpacked.
  virtual const std::byte* sent_from(std::size_t /*send*/) const { return nullptr; }
  virtual std::byte* received_at(std::size_t /*receive*/) const { return nullptr; }

 protected:
  ~Packer() = default;
};

// Peers on this node are reached through shared memory, the others through MPI. A peer appears at
// most once in each list, and both ends of a message give the same size.
void exchange(Turn& turn, std::span<const Transfer> sends, std::span<const Transfer> receives,
              Packer& packer);

// The same in two halves, each with a packer of its own. Messages are packed and unpacked whole.
Ticket start_exchange(Turn& turn, std::span<const Transfer> sends,
                      std::span<const Transfer> receives, Packer& packer);
void finish_exchange(Turn& turn, Ticket ticket, std::span<const Transfer> receives, Packer& packer);

}  // namespace jaxmpi
