// What the optional SYCL module gives to the core, which is built without SYCL.
#pragma once

#include "device/device.h"

extern "C" {

// Equal for the same queue: a new one may have the address of one that is gone.
[[gnu::visibility("default")]] std::size_t jaxmpi_sycl_hash(void* queue);

// `queue` points to a sycl::queue. The caller owns the result.
[[gnu::visibility("default")]] jaxmpi::device::Device* jaxmpi_sycl_open(void* queue);
}
