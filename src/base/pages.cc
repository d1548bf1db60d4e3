#include "base/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>

#include "base/bytes.h"

namespace jaxmpi {

void bring_in_pages([[maybe_unused]] std::byte* data, [[maybe_unused]] std::size_t bytes) {
#ifdef __linux__
  constexpr int kPopulateWrite = 23;  // from Linux 5.14 on; older C libraries do not name it
  static const auto kPage = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));

  const auto address = reinterpret_cast<std::uintptr_t>(data);
  const auto advise = [&](std::uintptr_t begin, std::uintptr_t end, int advice) {
    if (begin < end) madvise(data + (begin - address), end - begin, advice);
  };
  const std::uintptr_t begin = round_up(address, kPage);
  const std::uintptr_t end = round_down(address + bytes, kPage);
  // A heap gives memory back from its end, so that page speaks for the block.
  unsigned char is_present = 0;
  mincore(data + (end - kPage - address), kPage, &is_present);
  if ((is_present & 1U) != 0) return;

  // Huge pages are cleared as they are first written, and so are still in cache.
  const std::uintptr_t huge_begin = std::min(round_up(begin, kHugePage), end);
  const std::uintptr_t huge_end = std::max(round_down(end, kHugePage), huge_begin);
  advise(huge_begin, huge_end, MADV_HUGEPAGE);
  advise(begin, huge_begin, kPopulateWrite);
  advise(huge_end, end, kPopulateWrite);
#endif
}

}  // namespace jaxmpi
