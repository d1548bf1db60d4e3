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
// Others wait for consent. They too beat a whole message, by a tenth.
inline constexpr std::size_t kLongPieceBytes = 512UZ << 10U;
inline constexpr std::size_t kLongPiecesInFlight = 3;
// Up to this size, waiting for each long piece's consent costs more than the pieces save. So a
// message goes whole or in short pieces.
inline constexpr std::size_t kMostInOnePiece = 4UZ << 20U;

// A late receiver's MPI has to keep short pieces. So they are only for a sender that also awaits a
// message from its receiver, and cannot run far ahead.
inline std::size_t piece_bytes(std::size_t message_bytes, bool is_answered) {
  constexpr std::size_t kMostLongPieces = 64;
  const std::size_t limit = settings.mpi_message_bytes;
  if (message_bytes > kMostInOnePiece) {
    return std::min(limit, std::max(kLongPieceBytes, message_bytes / kMostLongPieces));
  }
  return std::min(limit, is_answered ? kShortPieceBytes : kMostInOnePiece);
}

}  // namespace jaxmpi::mpi
