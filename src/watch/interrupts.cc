#include "watch/interrupts.h"

#include <atomic>
#include <csignal>

namespace jaxmpi {
namespace {

std::atomic<unsigned> interrupts = 0;
void (*next_handler)(int) = nullptr;

void on_interrupt(int signal) {
  next_handler(signal);
  ++interrupts;
}

}  // namespace

void count_interrupts() {
  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  if ((action.sa_flags & SA_SIGINFO) != 0 || action.sa_handler == SIG_DFL ||
      action.sa_handler == SIG_IGN) {
    return;
  }
  next_handler = action.sa_handler;
  action.sa_handler = &on_interrupt;
  sigaction(SIGINT, &action, nullptr);
}

unsigned interrupts_so_far() { return interrupts.load(std::memory_order_relaxed); }

}  // namespace jaxmpi
