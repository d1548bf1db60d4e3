// The source of kernels.inc, which scripts/make-ptx writes. The driver compiles that for the GPU at
// hand, so neither building nor running needs a CUDA toolkit.
#define __host__ __attribute__((host))
#define __device__ __attribute__((device))

#include <cstdlib>  // before the rest, for clang's own <new>
// clang-format off
#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <span>
#include <string_view>
// clang-format on

#pragma clang force_cuda_host_device begin
#include "device/kernels.h"
#pragma clang force_cuda_host_device end

#define KERNEL extern "C" __attribute__((global, flatten)) void

__device__ static std::int64_t thread_index() {
  return std::int64_t{__nvvm_read_ptx_sreg_ctaid_x()} * __nvvm_read_ptx_sreg_ntid_x() +
         __nvvm_read_ptx_sreg_tid_x();
}

KERNEL jaxmpi_copy(jaxmpi::device::StridedCopy copy) {
  if (const std::int64_t index = thread_index(); index < copy.count) copy_at(copy, index);
}

KERNEL jaxmpi_fold(jaxmpi::device::Fold fold) {
  if (const std::int64_t index = thread_index(); index < fold.count) fold_any_at(fold, index);
}
