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
// Others wait for consent. They too beat a whole message, by a tenth.
inline constexpr std::size_t kLongPieceBytes = 512UZ << 10U;
inline constexpr std::size_t kLongPiecesInFlight = 3;
// Up to this size, waiting for each piece's consent costs more than pieces save.
inline constexpr std::size_t kMostInOneLongPiece = 2UZ << 20U;

// A late receiver's MPI has to keep short pieces. So they are only for a sender that also awaits a
// message from its receiver, and cannot run far ahead.
inline std::size_t piece_bytes(std::size_t message_bytes, bool is_answered) {
  constexpr std::size_t kMostLongPieces = 64;
  const std::size_t limit = settings.mpi_message_bytes;
  const bool may_be_short = is_answered && message_bytes <= kMostInShortPieces;
  const std::size_t long_piece = message_bytes <= kMostInOneLongPiece
                                     ? kMostInOneLongPiece
                                     : std::max(kLongPieceBytes, message_bytes / kMostLongPieces);
  return std::min(limit, may_be_short ? kShortPieceBytes : long_piece);
}

}  // namespace jaxmpi::mpi
