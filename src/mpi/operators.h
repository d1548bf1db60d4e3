// Our reductions as MPI operators.
#pragma once

#include "kernels/reduce.h"
#include "mpi/library.h"

namespace jaxmpi::mpi {

// Not for narrow floats, which MPI has no datatype for.
Handle operator_for(Dtype dtype, Reduction reduction);

}  // namespace jaxmpi::mpi
