// What the other test doubles need of the CUDA driver's.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

namespace doubles {

// A misuse that the real library would punish with a crash or a wrong result.
[[noreturn]] void abort_with(const std::string& what);

// Whether the environment variable DOUBLES_FAILING names this function.
bool is_told_to_fail(const char* function);

bool is_on_device(const void* address);

// Where the doubles themselves can reach device memory. The range must lie in one allocation.
std::byte* behind(const void* address, std::size_t bytes);

// The number of the GPU whose context is current. There must be one.
int current_gpu();

// The work runs as late as it may: when somebody waits for it.
void enqueue(void* stream, std::function<void()> work);

}  // namespace doubles
