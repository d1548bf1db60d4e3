#include <cstdlib>
#include <cstring>

#include "cuda_double.h"
#include "device/cuda_driver.h"
#include "rig.h"

using namespace jaxmpi::cuda;

extern "C" {
int cuDevicePrimaryCtxRetain(Context*, int);
int cuCtxPushCurrent_v2(Context);
int cuCtxPopCurrent_v2(Context*);
int cuStreamCreate(Stream*, unsigned);
int cuStreamSynchronize(Stream);
int cuMemAlloc_v2(Address*, std::size_t);
int cuMemFree_v2(Address);
}

namespace {

// The plugin's double says in DOUBLES_GPU which one JAX would have opened.
struct Current {
  Current() {
    static Context context = [] {
      Context made = nullptr;
      cuDevicePrimaryCtxRetain(&made, std::stoi(std::getenv("DOUBLES_GPU")));
      return made;
    }();
    cuCtxPushCurrent_v2(context);
  }
  ~Current() {
    Context left = nullptr;
    cuCtxPopCurrent_v2(&left);
  }
};

}  // namespace

void* rig::stream() {
  thread_local Stream ours = nullptr;
  const Current current;
  if (ours == nullptr) cuStreamCreate(&ours, 1);
  return ours;
}

void* rig::allocate(std::size_t bytes) {
  const Current current;
  Address address = 0;
  cuMemAlloc_v2(&address, bytes);
  return reinterpret_cast<void*>(address);
}

void rig::release(void* memory) {
  const Current current;
  cuMemFree_v2(reinterpret_cast<Address>(memory));
}

void rig::upload(void* to, const void* from, std::size_t bytes) {
  const Current current;
  doubles::enqueue(stream(), [=] { std::memcpy(doubles::behind(to, bytes), from, bytes); });
}

void rig::download(void* to, const void* from, std::size_t bytes) {
  const Current current;
  doubles::enqueue(stream(), [=] { std::memcpy(to, doubles::behind(from, bytes), bytes); });
}

void rig::finish() { cuStreamSynchronize(static_cast<Stream>(stream())); }
