#include "mpi/windows.h"

#include <mutex>
#include <vector>

#include "mpi/library.h"

namespace jaxmpi::mpi {
namespace {

std::mutex mutex;
auto& handles = *new std::vector<std::intptr_t>;  // never freed: MPI may outlive static objects

}  // namespace

void remember_window(std::intptr_t handle) {
  const std::lock_guard lock(mutex);
  handles.push_back(handle);
}

void forget_window(std::intptr_t handle) {
  const std::lock_guard lock(mutex);
  std::erase(handles, handle);
}

void free_remembered_windows() {
  const std::lock_guard lock(mutex);
  const Function<void*> free_window(library().abi, "MPI_Win_free");
  for (std::intptr_t& handle : handles) free_window(&handle);
  handles.clear();
}

}  // namespace jaxmpi::mpi
