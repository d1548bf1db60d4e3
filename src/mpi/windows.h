// Shared windows that the program has not freed. MPICH over OFI fails to finalize while any is
// open.
#pragma once

#include <cstdint>

namespace jaxmpi::mpi {

void remember_window(std::intptr_t handle);
void forget_window(std::intptr_t handle);

// Collective. All ranks made them in the same order, and so free them in it.
void free_remembered_windows();

}  // namespace jaxmpi::mpi
