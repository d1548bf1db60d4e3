#include "base/pipeline.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <vector>

namespace jaxmpi {

void run_pipeline(std::size_t tasks, int threads, const Task& first, const Task& second) {
  std::atomic<std::size_t> started = 0;
  std::atomic<std::size_t> finished = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr error;
  const auto attempt = [&](const Task& half, std::size_t task, int thread) {
    try {
      if (!failed) half(task, thread);
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  };
  const auto work = [&](int thread) {
    for (std::size_t task = started++; task < tasks; task = started++) {
      attempt(first, task, thread);
      for (std::size_t seen = finished; seen != task; seen = finished) finished.wait(seen);
      attempt(second, task, thread);
      ++finished;
      finished.notify_all();
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (int thread = 1; thread < std::min<long>(threads, tasks); ++thread) {
      helpers.emplace_back(work, thread);
    }
    work(0);
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace jaxmpi
