// NVIDIA's GPUs.
#pragma once

#include <memory>

#include "device/device.h"

namespace jaxmpi::cuda {

// Of those that this process can see. It makes no context on any.
int device_count();

// The context of a stream: a new stream may have the address of one that is gone.
const void* context_of(void* stream);

std::unique_ptr<device::Device> open_stream(void* stream);

}  // namespace jaxmpi::cuda
