#include "base/cache.h"

namespace jaxmpi::cache {

#if defined(__x86_64__)
[[gnu::target("avx2")]]
#endif
void copy_fetching_ahead(std::byte* to, const std::byte* from, std::size_t bytes) {
  constexpr std::size_t kDistance = 1024;
  fetch_for_writing(to, std::min(bytes, kDistance));
  std::size_t at = 0;
  // Not past the end, where the lines may be another core's.
  for (; at + kDistance < bytes; at += kCacheLine) {
    __builtin_prefetch(from + at + kDistance);
    fetch_for_writing(to + at + kDistance, kCacheLine);
    copy_line(from + at, to + at);
  }
  std::memcpy(to + at, from + at, bytes - at);
}

}  // namespace jaxmpi::cache
