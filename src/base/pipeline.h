// Shares numbered tasks among threads.
#pragma once

#include <cstddef>
#include <functional>

namespace jaxmpi {

using Task = std::function<void(std::size_t task, int thread)>;

// One thread does both halves of a task. First halves overlap, and second halves run one at a time,
// in order. The caller is thread 0. The first exception ends the work and is thrown from here.
void run_pipeline(std::size_t tasks, int threads, const Task& first, const Task& second);

}  // namespace jaxmpi
