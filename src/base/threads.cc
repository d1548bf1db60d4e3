#include "base/threads.h"

#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <csignal>
#include <cstdint>
#include <utility>

namespace jaxmpi {

std::thread start_background_thread(std::function<void()> run) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  // Blocked, these would end the process without the crash report of Python or MPI.
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread(std::move(run));
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

// From Linux 6.12 on, a thread that asks for a short time slice need not wait out a longer one.
void ask_for_prompt_wakeups() {
#ifdef __linux__
  struct {  // the kernel's sched_attr, which older C libraries do not declare
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t slice_nanoseconds, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  attributes.slice_nanoseconds = 100'000;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
#endif
}

}  // namespace jaxmpi
