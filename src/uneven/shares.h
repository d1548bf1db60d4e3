// Which of a rank's rows belong with which peer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "base/bytes.h"
#include "kernels/row_copy.h"

namespace jaxmpi {

inline constexpr int kPadding = -1;  // the destination of a row that is not there

struct Share {
  int peer = 0;
  Range rows{};
};

// One end of an exchange.
struct Shares {
  std::vector<Share> others{};      // by rising peer; none is empty
  Range own{};                      // the rows that stay on this rank
  const RowIndex* order = nullptr;  // if set, the ranges count along this list of rows

  std::size_t row_count() const;
};

// For rows that lie rank after rank. No count may be negative.
template <class Count>
Shares shares_of_counts(std::span<const Count> counts, int rank) {
  Shares shares;
  Range rows;
  for (int peer = 0; peer < std::ssize(counts); ++peer) {
    rows = {rows.end, rows.end + counts[peer]};
    if (peer == rank) {
      shares.own = rows;
    } else if (rows.size() != 0) {
      shares.others.push_back({peer, rows});
    }
  }
  return shares;
}

// A stable counting sort, whose time does not depend on `ranks`. The order lies in `room`. It
// throws for a destination that is neither a rank nor padding.
Shares shares_of_destinations(std::span<const std::int32_t> destinations, int rank, int ranks,
                              Buffer& room);

}  // namespace jaxmpi
