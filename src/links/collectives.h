// The collectives on arrays in device memory, with the arguments and results of the host's.
#pragma once

#include "collectives/moves.h"
#include "links/choice.h"

namespace jaxmpi::links {

// `Ranks` and `Pattern` count the ranks of the whole communicator here.
void move_blocks(const Passage& passage, const Payload& payload, const Pattern& pattern);

void pass_along(const Passage& passage, const Payload& payload, Partners partners);

void bcast(const Passage& passage, const Payload& payload, int root);

// Folds all ranks' inputs into the outputs of `receivers`. Other outputs are zeroed.
void reduce(const Passage& passage, const Payload& payload, Fold how, Ranks receivers);

void reduce_scatter(const Passage& passage, const Payload& payload, Fold how);

}  // namespace jaxmpi::links
