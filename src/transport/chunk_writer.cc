#include "transport/chunk_writer.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>

#include "base/bytes.h"

namespace jaxmpi {

using Fill = std::function<void(std::size_t, std::span<std::byte>)>;

#ifdef __x86_64__
namespace {

constexpr std::size_t kSmallestStreamed = std::size_t{16} << 10U;
constexpr unsigned kChunksPerProbe = 32;
// Streaming costs the reader about as much again.
constexpr float kStreamingHandicap = 2;

// Threads may overwrite each other's estimates, which does no harm.
std::array<std::atomic<float>, 2> time_per_byte;  // through the caches, and past them
std::atomic<unsigned> chunks_written;

void stream(std::span<std::byte> chunk, const Fill& fill) {
  alignas(kCacheLine) std::array<std::byte, 8192> staged;
  for (std::size_t offset = 0; offset < chunk.size(); offset += staged.size()) {
    const std::size_t bytes = std::min(staged.size(), chunk.size() - offset);
    const std::size_t in_lines = round_down(bytes, kCacheLine);
    fill(offset, {staged.data(), bytes});
    for (std::size_t at = 0; at < in_lines; at += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(&chunk[offset + at]),
                       _mm_load_si128(reinterpret_cast<const __m128i*>(&staged[at])));
    }
    std::memcpy(chunk.data() + offset + in_lines, staged.data() + in_lines, bytes - in_lines);
  }
  _mm_sfence();  // a release store does not order streamed ones
}

}  // namespace

void write_chunk(std::span<std::byte> chunk, const Fill& fill) {
  if (chunk.size() < kSmallestStreamed) return fill(0, chunk);
  const bool probing = ++chunks_written % kChunksPerProbe == 0;
  const bool streaming = (time_per_byte[0] > kStreamingHandicap * time_per_byte[1]) != probing;
  const auto start = std::chrono::steady_clock::now();
  streaming ? stream(chunk, fill) : fill(0, chunk);
  const auto time = static_cast<float>((std::chrono::steady_clock::now() - start).count());

  // An interruption or a page fault moves the estimate only a little.
  std::atomic<float>& estimate = time_per_byte[streaming ? 1 : 0];
  const float before = estimate, seen = time / chunk.size();
  estimate = before == 0 ? seen : (before + std::min(seen, 1.5F * before)) / 2;
}
#else
void write_chunk(std::span<std::byte> chunk, const Fill& fill) { fill(0, chunk); }
#endif

}  // namespace jaxmpi
