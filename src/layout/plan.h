// Which boxes one rank sends and receives to turn one layout of an array into another.
#pragma once

#include <optional>
#include <vector>

#include "layout/box.h"
#include "layout/decomposition.h"

namespace jaxmpi {

// Ghost cells on both sides of every block. The default is none.
struct Halo {
  Indices widths;
  std::vector<bool> periodic;
};

// A box that goes from one rank's source array to a rank's target array. Each start counts from the
// corner of that array, which for the target is the corner of its ghost cells.
struct Move {
  Indices from;
  Indices to;
  Indices shape;

  bool operator==(const Move&) const = default;
};

// Both ends of a message list the same moves in the same order. None is empty.
struct Message {
  int peer;
  std::vector<Move> moves;

  Index volume() const;
};

struct Plan {
  Indices source_shape;
  Indices target_shape;
  std::optional<Move> kept;       // the cells that this rank holds before and after
  std::vector<Move> wrapped;      // its own cells that reach its ghosts round a periodic axis
  std::vector<Message> sends;     // by rising peer, never this rank
  std::vector<Message> receives;  // likewise
  std::vector<Box> zeroed;        // parts of the target array, set once the moves are done
  bool in_place = false;          // the source array is the target array
};

// Fills `rank`'s block of `target`, and its ghosts, from the blocks of `source`, with zeros past a
// wall. The cost grows with the number of peers, not of ranks.
Plan plan_exchange(const Decomposition& source, const Decomposition& target, int rank,
                   const Halo& halo = {});

// Refreshes the ghosts of an array that already has them, and leaves those past a wall.
Plan plan_halo_update(const Decomposition& layout, int rank, const Halo& halo);

// Every move turned round. Copying the kept cells and adding the rest is the adjoint of a plan that
// keeps the whole of its source: one that adds ghosts, refreshes them or replicates.
Plan reversed(Plan plan);

}  // namespace jaxmpi
