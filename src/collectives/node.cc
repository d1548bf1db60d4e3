#include "collectives/node.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <cstring>
#include <type_traits>

#include "kernels/fused_copy.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kRoundsAhead = 2;
// Below this, a second step costs more than the reading that it saves.
constexpr std::size_t kSmallestPart = 2048;
constexpr int kMostRanksReadByAll = 8;
// Two copies of an input that outgrows the first-level cache take turns, a short step each.
constexpr std::size_t kSmallestInStep = 32UZ << 10U;
constexpr std::size_t kStepBytes = 2048;
constexpr std::size_t kSmallestRelay = 32UZ << 10U;
// A node's last-level caches hold at least so much.
constexpr std::size_t kCacheOfNode = 32UZ << 20U;

using Pointers = std::array<const std::byte*, Lane::kMostRanks>;

bool output_is_worth_streaming(const Payload& payload, const Pattern& pattern, int ranks) {
  const bool reads_input = pattern.targets.size() > 0;
  const std::size_t read =
      reads_input ? (pattern.block_per_target ? pattern.targets.size() : 1) : 0;
  const std::size_t written = pattern.block_per_source ? pattern.sources.size() : 1;
  const std::size_t bytes = payload.bytes() * (read + written);
  if (!cache::is_worth_streaming(bytes) || bytes * ranks <= kCacheOfNode) return false;
  const Leaf& leaf = payload.leaves().front();  // a barrier has none, and has returned by now
  return !reads_input || leaf.input != leaf.output;
}

template <class Copy>
constexpr bool kIsPlain = std::is_same_v<const Copy, decltype(cache::copy)>;

// Copies a range of the input to a chunk and to a block of the output, with one read.
template <class ToChunk, class ToOutput>
void send_and_keep(const Payload& payload, Range range, std::byte* chunk, ToChunk copy_to_chunk,
                   int block, ToOutput copy_to_output) {
  payload.for_each_run(range, [&](const Run& run) {
    const std::byte* from = run.leaf.input_at(0, run.in_leaf);
    std::byte* sent = chunk + run.in_range;
    std::byte* kept = run.leaf.output_at(block, run.in_leaf);
    if (kept == from) return copy_to_chunk(sent, from, run.bytes);
    if (kIsPlain<ToChunk> && kIsPlain<ToOutput>) return copy_to_both(sent, kept, from, run.bytes);
    for (std::size_t at = 0; at < run.bytes; at += kStepBytes) {
      const std::size_t bytes = std::min(kStepBytes, run.bytes - at);
      copy_to_chunk(sent + at, from + at, bytes);
      copy_to_output(kept + at, from + at, bytes);
    }
  });
}

}  // namespace

void fold_range(const Payload& payload, Range range, std::span<const std::byte* const> pieces,
                int own_block, Fold fold, std::byte* to, const std::byte* gift) {
  payload.for_each_run(range, [&](const Run& run) {
    const ReduceKernel kernel = reduce_kernel(run.leaf.dtype, fold.reduction);
    const std::byte* own = run.leaf.input_at(own_block, run.in_leaf);
    std::byte* result = to != nullptr ? to + run.in_range : run.leaf.output_at(0, run.in_leaf);
    const auto fold_step = [&](std::size_t at, std::size_t bytes) {
      Pointers inputs;
      for (std::size_t k = 0; k < pieces.size(); ++k) {
        inputs[k] = (pieces[k] != nullptr ? pieces[k] + run.in_range : own) + at;
      }
      kernel({inputs.data(), pieces.size()}, result + at, count_of(run.leaf.dtype, bytes),
             fold.divisor);
    };
    if (gift == nullptr) return fold_step(0, run.bytes);
    cache::take_in_steps(gift + run.in_range, run.bytes, fold_step);
  });
}

std::byte* Node::claim() {
  return turn_.wait([&] { return turn_.communicator().lane().try_claim(); });
}

void Node::copy_in(const Payload& payload, int block, Range range, std::byte* chunk) {
  turn_.communicator().lane().writer().write(
      range.size(), [&](auto copy) { payload.read(block, range, chunk, copy); });
}

void Node::post(int peer, std::span<const std::byte> data, bool is_only_use) {
  Lane& lane = turn_.communicator().lane();
  turn_.wait([&] { return lane.can_post(peer); });
  lane.post(peer, turn_.label(), data, is_only_use);
}

std::span<const std::byte> Node::peek(int peer) {
  Lane& lane = turn_.communicator().lane();
  const Lane::Message message = turn_.wait([&] { return lane.peek(peer); });
  turn_.expect_label(topology_.members(topology_.node())[peer], message.label);
  return message.data;
}

Node::Pieces Node::peek(Ranks sources, Pieces room) {
  for (int source = sources.begin; source < sources.end; ++source) {
    room[source - sources.begin] = source == rank_ ? nullptr : peek(source).data();
  }
  return room.first(sources.size());
}

void Node::release(Ranks sources) {
  for (int source = sources.begin; source < sources.end; ++source) {
    if (source != rank_) turn_.communicator().lane().release(source);
  }
}

void Node::post_short(const Leaf& leaf, const Pattern& pattern) {
  for (int target = pattern.targets.begin; target < pattern.targets.end; ++target) {
    if (target != rank_) post(target, {leaf.input_at(pattern.block_for(target), 0), leaf.bytes});
  }
  if (pattern.zero_output) std::memset(leaf.output, 0, leaf.bytes);
}

void Node::move_short(const Leaf& leaf, const Pattern& pattern) {
  post_short(leaf, pattern);
  const auto take = [&](int source, const std::byte* from) {
    std::byte* to = leaf.output_at(pattern.block_from(source), 0);
    if (to != from) std::memcpy(to, from, leaf.bytes);
  };
  if (pattern.sources.contains(rank_)) take(rank_, leaf.input_at(pattern.block_for(rank_), 0));
  for (int source = pattern.sources.begin; source < pattern.sources.end; ++source) {
    if (source == rank_) continue;
    take(source, peek(source).data());
    release(Ranks::only(source));
  }
}

// The same on all ranks.
std::size_t Node::round_bytes(const Payload& payload, const Pattern& pattern) const {
  const std::size_t chunk = turn_.communicator().lane().chunk_bytes();
  if (size_ > 2) {
    return pattern.block_per_target ? round_down(chunk / (size_ - 1), kCacheLine) : chunk;
  }
  const bool swaps = pattern.readers_of(rank_) == 1 && pattern.sources.count_without(rank_) == 1;
  if (!swaps || payload.bytes() < 4 * kSmallestRelay) return chunk;
  // The first and the last rounds are no relays, so there should be many.
  return std::min(chunk, std::max(kSmallestRelay, round_up(payload.bytes() / 8, kCacheLine)));
}

// With one source and one reader, a chunk that comes in can go out again. Then this has
// `both(source, taken, sent, refill)` take the one range as it copies in the other.
template <class Both>
bool Node::relay(const Payload& payload, const Pattern& pattern, Range taken, Range sent,
                 Both both) {
  if (pattern.sources.count_without(rank_) != 1 || sent.size() != taken.size()) return false;
  const int source = pattern.sources.first_but(rank_);
  const int target = pattern.targets.first_but(rank_);
  const std::optional<Run> in = payload.only_run(taken);
  const std::optional<Run> out = payload.only_run(sent);
  if (!in || !out) return false;
  peek(source);
  Lane& lane = turn_.communicator().lane();
  std::byte* chunk = lane.chunk_to_pass_on(source, target);
  if (chunk == nullptr) return false;
  const Refill refill{chunk, out->leaf.input_at(pattern.block_for(target), out->in_leaf),
                      out->bytes};
  if (!both(source, *in, *out, refill)) return false;
  lane.pass_on(source, target, turn_.label());
  return true;
}

// Calls `fill(block, range, chunk)` to copy a range in, `sent(range)` once it has left, while it is
// still in cache, and `use(range)` to take it. `both` is for `relay`, and may decline.
template <class Fill, class Sent, class Use, class Both>
void Node::run_rounds(const Payload& payload, const Pattern& pattern, bool sends, Fill fill,
                      Sent sent, Use use, Both both) {
  if (size_ == 1) {
    if (pattern.zero_output) payload.zero(payload.whole());
    sent(payload.whole());
    use(payload.whole());
    return;
  }
  const std::size_t step = round_bytes(payload, pattern);
  const int readers = sends ? pattern.readers_of(rank_) : 0;

  const auto send = [&](Range range) {
    std::byte* data = claim();
    if (!pattern.block_per_target) fill(0, range, data);
    for (int target = pattern.targets.begin; target < pattern.targets.end; ++target) {
      if (target == rank_) continue;
      if (pattern.block_per_target) fill(target, range, data);
      post(target, {data, range.size()}, readers == 1);
      if (pattern.block_per_target) data += round_up(range.size(), kCacheLine);
    }
  };

  const std::size_t rounds = payload.whole().piece_count(step);
  for (std::size_t round = 0, next = 0; round < rounds; ++round) {
    for (; next < std::min(rounds, round + kRoundsAhead); ++next) {
      const Range range = payload.whole().piece(next, step);
      if (readers > 0) send(range);
      if (pattern.zero_output) payload.zero(range);
      sent(range);
    }
    const Range range = payload.whole().piece(round, step);
    const Range later = payload.whole().piece(next, step);
    if (next < rounds && readers == 1 && relay(payload, pattern, range, later, both)) {
      sent(later);
      ++next;
    } else {
      use(range);
    }
  }
}

template <class Copy>
void Node::move_with(const Payload& payload, const Pattern& pattern, bool sends, Copy copy) {
  const bool keeps = pattern.sources.contains(rank_);
  // With one reader, our own copy is a third of the work. Made in step, both share one read.
  const bool keeps_in_step = payload.bytes() >= kSmallestInStep && keeps && sends &&
                             !pattern.block_per_target && pattern.readers_of(rank_) == 1;
  const auto fill = [&](int block, Range range, std::byte* chunk) {
    if (!keeps_in_step) return copy_in(payload, block, range, chunk);
    turn_.communicator().lane().writer().write(range.size(), [&](auto copy_to_chunk) {
      send_and_keep(payload, range, chunk, copy_to_chunk, pattern.block_from(rank_), copy);
    });
  };
  const auto sent = [&](Range range) {
    if (!keeps || keeps_in_step) return;
    payload.keep(pattern.block_for(rank_), pattern.block_from(rank_), range, copy);
  };
  const auto both = [&](int source, const Run& in, const Run& out, Refill refill) {
    if (!kIsPlain<Copy>) return false;  // streamed output gains nothing
    std::byte* kept =
        keeps_in_step ? out.leaf.output_at(pattern.block_from(rank_), out.in_leaf) : nullptr;
    copy_and_refill(in.leaf.output_at(pattern.block_from(source), in.in_leaf), refill,
                    kept != refill.from ? kept : nullptr);
    return true;
  };
  std::bitset<Lane::kMostRanks> lenders;
  const auto use = [&](Range range) {
    for (int source = pattern.sources.begin; source < pattern.sources.end; ++source) {
      if (source == rank_) continue;
      const int block = pattern.block_from(source);
      const std::span<const std::byte> message = peek(source);
      // A loan is shorter than a first round. It waits for the last, when all our input has left.
      if (message.size() != range.size()) lenders[source] = true;
      if (!lenders[source]) {
        has_taken_chunks_ = true;
        if (kIsPlain<Copy> && turn_.communicator().lane().is_gift(source)) {
          payload.write(block, range, message.data(), cache::take);
        } else {
          payload.write(block, range, message.data(), copy);
        }
        release(Ranks::only(source));
      } else if (range.end == payload.bytes()) {
        borrow(source, {payload.leaves()[0].output_at(block, 0), payload.bytes()});
      }
    }
  };
  run_rounds(payload, pattern, sends, fill, sent, use, both);
}

void Node::take_and_send(const Payload& payload, const Pattern& pattern, bool sends) {
  if (!sends || !output_is_worth_streaming(payload, pattern, size_)) {
    return move_with(payload, pattern, sends, cache::copy);
  }
  move_with(payload, pattern, sends, cache::stream);
  cache::finish_streams();
}

void Node::fold(const Payload& payload, const Pattern& pattern, Fold fold) {
  const auto use = [&](Range range) {
    if (pattern.zero_output) return;
    Pointers room;
    const Pieces pieces = peek(pattern.sources, room);
    const int source = pattern.sources.first_but(rank_);
    const bool is_gift =
        pattern.sources.count_without(rank_) == 1 && turn_.communicator().lane().is_gift(source);
    fold_range(payload, range, pieces, pattern.block_for(rank_), fold, nullptr,
               is_gift ? pieces[source - pattern.sources.begin] : nullptr);
    release(pattern.sources);
  };
  if (is_short(payload)) {
    post_short(payload.leaves()[0], pattern);
    return use(payload.whole());
  }
  const auto both = [&](int source, const Run& in, const Run& /*out*/, Refill refill) {
    if (fold.reduction != Reduction::kSum || !pattern.sources.contains(rank_)) return false;
    std::array<const std::byte*, 2> terms{in.leaf.input_at(pattern.block_for(rank_), in.in_leaf),
                                          refill.chunk};
    if (source < rank_) std::swap(terms[0], terms[1]);
    sum_and_refill(in.leaf.dtype, terms[0], terms[1], in.leaf.output_at(0, in.in_leaf),
                   fold.divisor, refill, quickest_set_for(in.leaf.dtype));
    return true;
  };
  run_rounds(
      payload, pattern, /*sends=*/true,
      [&](int block, Range range, std::byte* chunk) { copy_in(payload, block, range, chunk); },
      [](Range) {}, use, both);
}

void Node::reduce(const Payload& payload, Fold how, Ranks receivers) {
  const bool small = payload.bytes() <= kSmallestPart && size_ <= kMostRanksReadByAll;
  if (size_ > 2 && !small) return reduce_in_parts(payload, how, receivers);
  const bool receives = receivers.contains(rank_);
  fold(payload,
       {.targets = receivers, .sources = receives ? all() : Ranks{}, .zero_output = !receives},
       how);
}

// Each round is cut into parts. A rank folds the part that it owns and hands the result round.
void Node::reduce_in_parts(const Payload& payload, Fold fold, Ranks receivers) {
  struct Round {
    Range range;
    std::size_t part_bytes;
    Ranks owners;

    Range part(int owner) const { return range.piece(owner, part_bytes); }
  };
  const std::size_t step = turn_.communicator().lane().chunk_bytes();
  const auto round_at = [&](std::size_t index) {
    const Range range = payload.whole().piece(index, step);
    const std::size_t part_bytes =
        std::max(kSmallestPart, round_up(divide_up(range.size(), size_), kCacheLine));
    return Round{range, part_bytes, {0, static_cast<int>(range.piece_count(part_bytes))}};
  };

  const auto deal = [&](const Round& round) {
    std::byte* chunk = claim();
    for (int owner = 0; owner < round.owners.end; ++owner) {
      if (owner == rank_) continue;
      std::byte* data = chunk + owner * round.part_bytes;
      copy_in(payload, 0, round.part(owner), data);
      post(owner, {data, round.part(owner).size()});
    }
  };
  const auto fold_ours = [&](const Round& round) {
    if (!round.owners.contains(rank_)) return;
    const Range part = round.part(rank_);
    const std::span chunk(claim(), part.size());
    Pointers room;
    const Pieces pieces = peek(all(), room);
    const std::byte* result = turn_.communicator().lane().writer().make(
        chunk, [&](auto to) { fold_range(payload, part, pieces, 0, fold, to.data()); });
    release(all());
    for (int receiver = receivers.begin; receiver < receivers.end; ++receiver) {
      if (receiver != rank_) post(receiver, chunk);
    }
    if (receivers.contains(rank_)) payload.write(0, part, result);
  };
  const auto collect = [&](const Round& round) {
    if (!receivers.contains(rank_)) return payload.zero(round.range);
    for (int owner = 0; owner < round.owners.end; ++owner) {
      if (owner == rank_) continue;
      payload.write(0, round.part(owner), peek(owner).data());
      release(Ranks::only(owner));
    }
  };

  // The three stages run a round apart. Each pair's messages are taken in the order of posting.
  const std::size_t rounds = payload.whole().piece_count(step);
  for (std::size_t tick = 0; tick < rounds + 2; ++tick) {
    if (tick < rounds) deal(round_at(tick));
    if (tick >= 1 && tick <= rounds) fold_ours(round_at(tick - 1));
    if (tick >= 2) collect(round_at(tick - 2));
  }
}

}  // namespace jaxmpi
