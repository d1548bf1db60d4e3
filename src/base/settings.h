// Settings that every call reads afresh. The Python front documents them and sets the defaults.
#pragma once

#include <atomic>
#include <cstddef>
#include <limits>

namespace jaxmpi {

struct Settings {
  std::atomic<bool> node_local = true;
  // The most that one MPI call carries, which also keeps counts within MPI's 32 bits.
  std::atomic<std::size_t> mpi_message_bytes = 8UZ << 20U;
  std::atomic<int> device_path = 0;  // a links::Path
  std::atomic<std::size_t> device_buffer_bytes = 32UZ << 20U;
  std::atomic<double> stall_seconds = 60;
  std::atomic<double> timeout_seconds = std::numeric_limits<double>::infinity();
};

inline Settings settings;

}  // namespace jaxmpi
