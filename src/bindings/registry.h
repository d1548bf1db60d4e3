// What compiled programs refer to by name. A name means the same in the next run of a job, as an
// address or an MPI handle would not, so programs can be cached and reloaded.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "transport/communicator.h"

namespace jaxmpi::bindings {

void add_communicator(std::int64_t name, std::shared_ptr<Communicator> communicator);
// `open` must add the communicator. It runs inside the first call that names it.
void open_on_first_use(std::int64_t name, std::function<void()> open);
void close_communicator(std::int64_t name, bool at_exit);
Communicator& find_communicator(std::int64_t name);

// `handle` is where mpi4py keeps it, so an operator that has been freed reads as MPI_OP_NULL.
void add_user_operator(std::int64_t name, const void* handle);
mpi::Handle find_user_operator(std::int64_t name);

}  // namespace jaxmpi::bindings
