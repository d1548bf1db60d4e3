// The numbers by which the Python front names a collective.
#pragma once

#include <cstdint>

namespace jaxmpi::bindings {

enum class Collective : std::uint8_t {
  kAllreduce,
  kReduce,
  kReduceScatter,
  kScan,
  kExclusiveScan,
  kBarrier,
  kBcast,
  kAllgather,
  kGather,
  kScatter,
  kAlltoall,
  kShift,
  kOpenShift,
  kPermute,
};

}  // namespace jaxmpi::bindings
