#include <sycl/sycl.hpp>

#include "rig.h"

namespace {

sycl::queue& queue() {
  static auto& ours = *new sycl::queue(sycl::cpu_selector_v, sycl::property::queue::in_order());
  return ours;
}

}  // namespace

void* rig::stream() { return &queue(); }
void* rig::allocate(std::size_t bytes) { return sycl::aligned_alloc_device(64, bytes, queue()); }
void rig::release(void* memory) { sycl::free(memory, queue()); }
void rig::upload(void* to, const void* from, std::size_t bytes) { queue().memcpy(to, from, bytes); }
void rig::download(void* to, const void* from, std::size_t bytes) { upload(to, from, bytes); }
void rig::finish() { queue().wait_and_throw(); }
