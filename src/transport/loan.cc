#include "transport/loan.h"

#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>

#include "base/random.h"
#include "mpi/library.h"

namespace jaxmpi {
namespace {

// Gives errno, or 0.
int read_memory([[maybe_unused]] Loan loan, [[maybe_unused]] std::span<std::byte> room) {
#ifdef __linux__
  while (!room.empty()) {
    const iovec ours{room.data(), room.size()};
    const iovec theirs{reinterpret_cast<void*>(loan.address), room.size()};
    const ssize_t done =
        process_vm_readv(static_cast<pid_t>(loan.process), &ours, 1, &theirs, 1, 0);
    if (done < 0) return errno;
    room = room.subspan(done);  // one call stops at 2 GiB
    loan.address += done;
  }
  return 0;
#else
  return ENOSYS;
#endif
}

}  // namespace

Loan Loan::of(const void* data) { return {getpid(), reinterpret_cast<std::uintptr_t>(data)}; }

void Loan::copy_to(std::span<std::byte> room) const {
  if (const int error = read_memory(*this, room)) {
    throw mpi::Failure("cannot read the array of process " + std::to_string(process) + ": " +
                       std::generic_category().message(error));
  }
}

TrialLoan TrialLoan::ours() {
  static const std::uint64_t kNumber = random_number();
  return {Loan::of(&kNumber), kNumber};
}

bool TrialLoan::works() const {
  std::uint64_t found = 0;
  return read_memory(loan, std::as_writable_bytes(std::span(&found, 1))) == 0 && found == number;
}

}  // namespace jaxmpi
