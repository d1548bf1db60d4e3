#include "uneven/shares.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kGroup = 8;  // rows whose flags make up one byte
constexpr std::size_t kBlock = 32 * kGroup;

// For each byte, the positions of its set bits.
struct SetBits {
  std::array<std::array<RowIndex, kGroup>, 256> positions{};
  std::array<std::uint8_t, 256> counts{};
};
constexpr SetBits kSetBits = [] {
  SetBits table;
  for (std::size_t byte = 0; byte < table.counts.size(); ++byte) {
    for (RowIndex bit = 0; bit < kGroup; ++bit) {
      if ((byte >> bit & 1U) != 0) table.positions[byte][table.counts[byte]++] = bit;
    }
  }
  return table;
}();

// Lists the rows of a group whose flags are 1, without a branch. It writes a whole group's entries.
RowIndex* list_flagged(const std::uint8_t* flags, RowIndex first_row, RowIndex* list) {
  static_assert(std::endian::native == std::endian::little);
  std::uint64_t word = 0;
  std::memcpy(&word, flags, kGroup);
  const std::size_t byte = word * 0x0102040810204080U >> 56U;  // flag i becomes bit i
#pragma omp simd
  for (std::size_t at = 0; at < kGroup; ++at) list[at] = first_row + kSetBits.positions[byte][at];
  return list + kSetBits.counts[byte];
}

// Lists the rows that stay and those that leave, and gives their numbers. Each list has room for
// all.
std::pair<std::size_t, std::size_t> set_apart(std::span<const std::int32_t> destinations, int rank,
                                              RowIndex* stayers, RowIndex* leavers) {
  RowIndex* next_stayer = stayers;
  RowIndex* next_leaver = leavers;
  std::size_t row = 0;
  for (; row + kBlock <= destinations.size(); row += kBlock) {
    std::array<std::uint8_t, kBlock> stays;
    std::array<std::uint8_t, kBlock> leaves;
    for (std::size_t at = 0; at < kBlock; ++at) {
      stays[at] = static_cast<std::uint8_t>(destinations[row + at] == rank);
      leaves[at] = static_cast<std::uint8_t>(destinations[row + at] != kPadding) - stays[at];
    }
    for (std::size_t at = 0; at < kBlock; at += kGroup) {
      next_stayer = list_flagged(&stays[at], row + at, next_stayer);
      next_leaver = list_flagged(&leaves[at], row + at, next_leaver);
    }
  }
  for (; row < destinations.size(); ++row) {
    if (destinations[row] == rank) {
      *next_stayer++ = row;
    } else if (destinations[row] != kPadding) {
      *next_leaver++ = row;
    }
  }
  return {next_stayer - stayers, next_leaver - leavers};
}

}  // namespace

std::size_t Shares::row_count() const {
  std::size_t count = own.size();
  for (const Share& share : others) count += share.rows.size();
  return count;
}

Shares shares_of_destinations(std::span<const std::int32_t> destinations, int rank, int ranks,
                              Buffer& room) {
  const std::size_t rows = destinations.size();
  auto* order = reinterpret_cast<RowIndex*>(room.reserve(2 * rows * sizeof(RowIndex)));
  RowIndex* leavers = order + rows;

  // Most rows stay, as a rule, so only the others are sorted.
  const auto [staying, leaving] = set_apart(destinations, rank, order, leavers);

  // All zero between calls, so that a call touches only the entries of its peers.
  thread_local std::vector<RowIndex> reused_tally;
  if (std::ssize(reused_tally) < ranks) reused_tally.resize(ranks);
  RowIndex* tally = reused_tally.data();
  Shares shares{.own = {0, staying}, .order = order};
  const auto clear_tally = [&] {
    for (const Share& share : shares.others) tally[share.peer] = 0;
  };

  for (const RowIndex row : std::span(leavers, leaving)) {
    const std::int32_t peer = destinations[row];
    if (peer < 0 || peer >= ranks) {
      clear_tally();
      fail("dest[", row, "] is ", peer, " on rank ", rank, "; it must be a rank from 0 to ",
           ranks - 1, ", or -1 for padding");
    }
    if (tally[peer]++ == 0) shares.others.push_back({peer});
  }
  std::sort(shares.others.begin(), shares.others.end(),
            [](const Share& a, const Share& b) { return a.peer < b.peer; });
  for (std::size_t next = staying; Share& share : shares.others) {
    share.rows = {next, next + std::exchange(tally[share.peer], next)};
    next = share.rows.end;
  }
  for (const RowIndex row : std::span(leavers, leaving)) order[tally[destinations[row]]++] = row;
  clear_tally();
  return shares;
}

}  // namespace jaxmpi
