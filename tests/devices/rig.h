// What a plugin does with its device, written apart from jaxmpi's own code for it.
#pragma once

#include <cstddef>

namespace rig {

// The calling thread's. Nothing is left current on it.
void* stream();

void* allocate(std::size_t bytes);
void release(void* memory);

// Both are only queued, and the host's side must stay as it is until `finish`.
void upload(void* to, const void* from, std::size_t bytes);
void download(void* to, const void* from, std::size_t bytes);
void finish();

}  // namespace rig
