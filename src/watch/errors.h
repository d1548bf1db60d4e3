// The first error of a call. It is kept because nobody may read the result that carries it, and it
// fails later calls because the rest of its program did not run, so this rank is out of step.
#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <utility>

namespace jaxmpi {

class FirstError {
 public:
  bool is_set() const { return is_set_.load(std::memory_order_relaxed); }

  void set(const std::string& message) {
    const std::lock_guard lock(mutex_);
    if (!is_set_.exchange(true)) message_ = message;
  }

  // Empty if there is none.
  std::string get() {
    const std::lock_guard lock(mutex_);
    return message_;
  }

  std::string take() {
    const std::lock_guard lock(mutex_);
    is_set_ = false;
    return std::exchange(message_, {});
  }

 private:
  std::atomic<bool> is_set_ = false;
  std::mutex mutex_;
  std::string message_;
};

inline FirstError& first_error = *new FirstError;  // never freed: threads may outlive statics

}  // namespace jaxmpi
