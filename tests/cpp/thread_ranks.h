// A job of one node, in which each rank is a thread.
#pragma once

#include <functional>
#include <thread>
#include <vector>

#include "transport/communicator.h"
#include "transport/spool.h"

namespace jaxmpi {

inline void on_threads(int ranks, std::size_t chunk_bytes,
                       const std::function<void(Communicator&)>& body) {
  std::vector<std::vector<std::byte>> window(
      ranks, std::vector<std::byte>(Communicator::segment_bytes(ranks, chunk_bytes)));
  CommunicatorParts parts;
  parts.node_of.resize(ranks);
  parts.chunk_bytes = chunk_bytes;
  parts.crowded = true;
  parts.can_lend = TrialLoan::ours().works();
  if (std::byte* spool = spool::open(spool::our_name())) parts.spools.assign(ranks, spool);
  for (auto& segment : window) parts.segments.push_back(segment.data());
  std::vector<std::jthread> threads;
  for (; parts.rank < ranks; ++parts.rank) {
    threads.emplace_back([parts, &body] {
      Communicator communicator(parts);
      body(communicator);
    });
  }
}

}  // namespace jaxmpi
