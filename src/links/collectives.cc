#include "links/collectives.h"

#include <vector>

#include "device/launches.h"

// A range of the input is always in the outbox before the same range of the output is written, so
// all of these work in place.
namespace jaxmpi::links {
namespace {

// Below this, a second round costs more than the traffic that it saves.
constexpr std::size_t kSmallestPart = 4096;

// The boxes, with a slot for each rank.
class Slots {
 public:
  explicit Slots(const Passage& passage, int count)
      : passage_(passage), bytes_(passage.slot_bytes(count)) {}
  explicit Slots(const Passage& passage) : Slots(passage, passage.turn.size()) {}

  std::size_t bytes() const { return bytes_; }
  std::ptrdiff_t stride() const { return static_cast<std::ptrdiff_t>(bytes_); }

  template <class Use>
  void for_each_round(const Payload& payload, Use use) const {
    for (std::size_t round = 0; round * bytes_ < payload.bytes(); ++round) {
      use(payload.whole().piece(round, bytes_));
    }
  }

  // From the first `blocks` blocks of the inputs to as many slots of the outbox.
  void pack(const Payload& payload, Range range, int blocks = 1) const {
    payload.for_each_run(range, [&](const Run& run) {
      device::copy_rows(passage_.device, {run.leaf.input_at(0, run.in_leaf), block_stride(run)},
                        {passage_.outbox() + run.in_range, stride()}, blocks, run.bytes);
    });
  }

  void unpack(const Payload& payload, Range range, const std::byte* from, int blocks = 1) const {
    payload.for_each_run(range, [&](const Run& run) {
      device::copy_rows(passage_.device, {from + run.in_range, stride()},
                        {run.leaf.output_at(0, run.in_leaf), block_stride(run)}, blocks, run.bytes);
    });
  }

  // Folds all slots of the inbox, into `to` or else into the outputs.
  void fold(const Payload& payload, Range range, Fold how, std::byte* to = nullptr) const {
    payload.for_each_run(range, [&](const Run& run) {
      device::fold(passage_.device, {passage_.link.inbox() + run.in_range, stride()},
                   passage_.turn.size(),
                   to != nullptr ? to + run.in_range : run.leaf.output_at(0, run.in_leaf),
                   run.bytes, run.leaf.dtype, how.reduction, how.divisor);
    });
  }

  // Each source's parcel arrives in that source's slot. `length(source, target)` is its size.
  template <class Length>
  void move(const Pattern& pattern, Length length) const {
    const int rank = passage_.turn.rank();
    std::vector<Parcel> sends;
    std::vector<Parcel> receives;
    for (int peer = pattern.targets.begin; peer < pattern.targets.end; ++peer) {
      const Parcel parcel{peer, pattern.block_for(peer) * bytes_, length(rank, peer)};
      if (peer == rank) {
        passage_.device.copy(passage_.link.inbox() + rank * bytes_,
                             passage_.link.outbox() + parcel.offset, parcel.bytes);
      } else if (parcel.bytes > 0) {
        sends.push_back(parcel);
      }
    }
    for (int peer = pattern.sources.begin; peer < pattern.sources.end; ++peer) {
      const Parcel parcel{peer, peer * bytes_, length(peer, rank)};
      if (peer != rank && parcel.bytes > 0) receives.push_back(parcel);
    }
    passage_.move(sends, receives);
  }

  void pack_and_move(const Payload& payload, Range range, const Pattern& pattern) const {
    if (pattern.targets.size() > 0) {
      pack(payload, range, pattern.block_per_target ? passage_.turn.size() : 1);
    }
    move(pattern, [&](int, int) { return range.size(); });
  }

 private:
  static std::ptrdiff_t block_stride(const Run& run) {
    return static_cast<std::ptrdiff_t>(run.leaf.bytes);
  }

  const Passage& passage_;
  std::size_t bytes_;
};

Ranks everyone(const Passage& passage) { return {0, passage.turn.size()}; }

void zero_outputs(const Passage& passage, const Payload& payload) {
  for (const Leaf& leaf : payload.leaves()) device::zero(passage.device, leaf.output, leaf.bytes);
}

void keep_inputs(const Passage& passage, const Payload& payload) {
  for (const Leaf& leaf : payload.leaves()) {
    if (leaf.output != leaf.input) passage.device.copy(leaf.output, leaf.input, leaf.bytes);
  }
}

void fold_blocks(const Passage& passage, const Payload& payload, const Pattern& pattern, Fold how) {
  const Slots slots(passage);
  slots.for_each_round(payload, [&](Range range) {
    slots.pack_and_move(payload, range, pattern);
    if (pattern.sources.size() > 0) slots.fold(payload, range, how);
  });
}

// Each round fills the outbox. A rank folds the part in its own slot, and hands the result round.
void reduce_in_parts(const Passage& passage, const Payload& payload, Fold how, Ranks receivers) {
  const int rank = passage.turn.rank();
  const std::size_t size = passage.turn.size();
  const Ranks all = everyone(passage);
  const std::size_t even_part = round_up(divide_up(payload.bytes(), size), kSmallestPart);
  const std::size_t parts_in_box = passage.link.box_bytes() / even_part;
  const Slots slots(passage, static_cast<int>(std::max(size, parts_in_box)));

  for (std::size_t round = 0; round * size * slots.bytes() < payload.bytes(); ++round) {
    const Range range = payload.whole().piece(round, size * slots.bytes());
    const auto part = [&](int owner) { return range.piece(owner, slots.bytes()); };
    slots.pack(payload, range);
    slots.move({all, all, /*block_per_target=*/true},
               [&](int /*source*/, int owner) { return part(owner).size(); });
    slots.fold(payload, part(rank), how, passage.outbox());
    slots.move({receivers, receivers.contains(rank) ? all : Ranks{}},
               [&](int owner, int /*target*/) { return part(owner).size(); });
    if (receivers.contains(rank)) slots.unpack(payload, range, passage.link.inbox());
  }
}

bool sum_natively(const Passage& passage, const Payload& payload, Fold how) {
  if (how.reduction != Reduction::kSum || !passage.link.sum(passage.device, payload)) return false;
  if (how.divisor == 1) return true;
  for (const Leaf& leaf : payload.leaves()) {
    device::fold(passage.device, {leaf.output, 0}, 1, leaf.output, leaf.bytes, leaf.dtype,
                 how.reduction, how.divisor);
  }
  return true;
}

}  // namespace

void move_blocks(const Passage& passage, const Payload& payload, const Pattern& pattern) {
  if (passage.turn.size() == 1) return keep_inputs(passage, payload);
  const Slots slots(passage);
  slots.for_each_round(payload, [&](Range range) {
    slots.pack_and_move(payload, range, pattern);
    slots.unpack(payload, range, passage.link.inbox() + pattern.sources.begin * slots.bytes(),
                 pattern.sources.size());
  });
}

void pass_along(const Passage& passage, const Payload& payload, Partners partners) {
  const Ranks target = partners.target;
  const Ranks source = partners.source;
  if (source.contains(passage.turn.rank())) return keep_inputs(passage, payload);
  const Slots slots(passage, 1);
  slots.for_each_round(payload, [&](Range range) {
    const Parcel send{target.begin, 0, range.size()};
    const Parcel receive{source.begin, 0, range.size()};
    slots.pack(payload, range, target.size());
    passage.move(Parcels(&send, target.size()), Parcels(&receive, source.size()));
    slots.unpack(payload, range, passage.link.inbox(), source.size());
  });
  if (source.size() == 0) zero_outputs(passage, payload);
}

// Down a binomial tree.
void bcast(const Passage& passage, const Payload& payload, int root) {
  const int size = passage.turn.size();
  const int place = (passage.turn.rank() - root + size) % size;
  if (place == 0) keep_inputs(passage, payload);
  if (size == 1) return;
  const Slots slots(passage, 1);
  slots.for_each_round(payload, [&](Range range) {
    std::vector<Parcel> children;
    Parcel parent{root, 0, range.size()};
    for (int distance = 1; distance < size; distance *= 2) {
      if (distance <= place) {
        parent.peer = (root + place - distance) % size;
      } else if (place + distance < size) {
        children.push_back({(root + place + distance) % size, 0, range.size()});
      }
    }
    if (place == 0) {
      slots.pack(payload, range);
    } else {
      passage.move({}, {&parent, 1});
      slots.unpack(payload, range, passage.link.inbox());
      if (children.empty()) return;
      passage.device.copy(passage.outbox(), passage.link.inbox(), range.size());
    }
    passage.move(children, {});
  });
}

void reduce(const Passage& passage, const Payload& payload, Fold how, Ranks receivers) {
  const int size = passage.turn.size();
  if (size == 1) return keep_inputs(passage, payload);
  if (receivers.size() == size && sum_natively(passage, payload, how)) return;
  const bool receives = receivers.contains(passage.turn.rank());
  if (size > 2 && payload.bytes() > kSmallestPart) {
    reduce_in_parts(passage, payload, how, receivers);
  } else {
    fold_blocks(passage, payload, {receivers, receives ? everyone(passage) : Ranks{}}, how);
  }
  if (!receives) zero_outputs(passage, payload);
}

void reduce_scatter(const Passage& passage, const Payload& payload, Fold how) {
  if (passage.turn.size() == 1) return keep_inputs(passage, payload);
  const Ranks all = everyone(passage);
  fold_blocks(passage, payload, {all, all, /*block_per_target=*/true}, how);
}

}  // namespace jaxmpi::links
