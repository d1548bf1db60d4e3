// How a long message is cut into MPI messages.
#pragma once

#include <algorithm>
#include <cstddef>

#include "base/bytes.h"
#include "base/settings.h"

namespace jaxmpi::mpi {

// Over TCP, one of more than 64 KiB first waits for its receiver's consent. Short pieces leave at
// once, and stay in cache.
inline constexpr std::size_t kShortPieceBytes = 60UZ << 10U;
inline constexpr std::size_t kShortPiecesInFlight = divide_up(1U << 20U, kShortPieceBytes);
inline constexpr std::size_t kMostInShortPieces = 4UZ << 20U;

// A late receiver's MPI has to keep short pieces. So they are only for a sender that also awaits a
// message from its receiver, and cannot run far ahead.
inline std::size_t piece_bytes(std::size_t message_bytes, bool is_answered) {
  const std::size_t limit = settings.mpi_message_bytes;
  const bool may_be_short = is_answered && message_bytes <= kMostInShortPieces;
  return may_be_short ? std::min(limit, kShortPieceBytes) : limit;
}

}  // namespace jaxmpi::mpi
