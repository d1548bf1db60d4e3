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

enum class Access : std::uint8_t { kRead, kWrite };

// Gives errno, or 0.
int transfer([[maybe_unused]] Access access, [[maybe_unused]] Loan loan,
             [[maybe_unused]] std::span<const std::byte> own) {
#ifdef __linux__
  const auto call = access == Access::kRead ? process_vm_readv : process_vm_writev;
  while (!own.empty()) {
    const iovec ours{const_cast<std::byte*>(own.data()), own.size()};
    const iovec theirs{reinterpret_cast<void*>(loan.address), own.size()};
    const ssize_t done = call(static_cast<pid_t>(loan.process), &ours, 1, &theirs, 1, 0);
    if (done < 0) return errno;
    own = own.subspan(done);  // one call stops at 2 GiB
    loan.address += done;
  }
  return 0;
#else
  return ENOSYS;
#endif
}

void transfer_or_fail(Access access, Loan loan, std::span<const std::byte> own) {
  if (const int error = transfer(access, loan, own)) {
    throw mpi::Failure("cannot reach the array of process " + std::to_string(loan.process) + ": " +
                       std::generic_category().message(error));
  }
}

}  // namespace

Loan Loan::of(const void* data) { return {getpid(), reinterpret_cast<std::uintptr_t>(data)}; }

void Loan::copy_to(std::span<std::byte> room) const {
  transfer_or_fail(Access::kRead, *this, room);
}

void Loan::fill_from(std::span<const std::byte> data) const {
  transfer_or_fail(Access::kWrite, *this, data);
}

TrialLoan TrialLoan::ours() {
  static std::uint64_t number = random_number();
  return {Loan::of(&number), number};
}

// It writes only once it knows whose memory that is, and then what is there already.
bool TrialLoan::works() const {
  std::uint64_t found = 0;
  const auto bytes = std::as_writable_bytes(std::span(&found, 1));
  return transfer(Access::kRead, loan, bytes) == 0 && found == number &&
         transfer(Access::kWrite, loan, bytes) == 0;
}

}  // namespace jaxmpi
