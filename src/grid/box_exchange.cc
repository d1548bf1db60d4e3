#include "grid/box_exchange.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

#include "base/bytes.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kSumChunk = 8192;
constexpr std::size_t kShortRun = 1024;
constexpr Index kRowsInPiece = 4096;

StridedBox locate(const Indices& start, const Indices& shape, const Indices& array_shape,
                  const Field& field) {
  StridedBox box{0, std::vector<Extent>(shape.size() + 1), field.cell_bytes()};
  auto stride = static_cast<std::ptrdiff_t>(box.element_bytes);
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= array_shape[axis]) {
    box.offset += start[axis] * stride;
    box.extents[axis + 1] = {shape[axis], stride};
  }
  box.extents.front() = {field.batch, stride};
  return box;
}

// Whether two moves take separate narrow strips from the same rows to the same rows.
bool share_rows(const Move& first, const Move& second, const Field& field) {
  const auto side_by_side = [&first](const Indices& one, const Indices& other) {
    return std::equal(one.begin(), one.end() - 1, other.begin()) &&
           std::abs(one.back() - other.back()) >= first.shape.back();
  };
  return first.shape == second.shape && first.shape.back() * field.cell_bytes() <= kCacheLine &&
         side_by_side(first.from, second.from) && side_by_side(first.to, second.to);
}

// One end of each move. The two ends of a row lie in the same or the next cache line, so a pair of
// faces across the last axis becomes one box, which visits each row once.
std::vector<StridedBox> boxes_at(Indices Move::* end, std::span<const Move> moves,
                                 const Indices& array_shape, const Field& field) {
  std::vector<StridedBox> boxes;
  for (std::size_t index = 0; index < moves.size(); ++index) {
    const Move& move = moves[index];
    StridedBox& box = boxes.emplace_back(locate(move.*end, move.shape, array_shape, field));
    if (index + 1 < moves.size() && share_rows(move, moves[index + 1], field)) {
      const Index apart = (moves[++index].*end).back() - (move.*end).back();
      box.extents.insert(box.extents.end() - 1, {2, apart * box.extents.back().stride});
    }
  }
  return boxes;
}

// The widest dtype goes first, which keeps every element of the message aligned.
PackedBoxes message_at(Indices Move::* end, std::span<const Move> moves, const Indices& array_shape,
                       std::span<const Field> fields) {
  std::vector<std::size_t> order(fields.size());
  std::ranges::iota(order, 0);
  std::ranges::stable_sort(order, std::greater<>(),
                           [fields](std::size_t index) { return size_of(fields[index].dtype); });
  PackedBoxes message;
  for (const std::size_t index : order) {
    for (const StridedBox& box : boxes_at(end, moves, array_shape, fields[index])) {
      message.append(index, box);
    }
  }
  return message;
}

// A face across the last axis takes a cache line, and often a page, for each short row. Its ghosts
// lie in the same lines, so pieces are kept to as many rows as stay in the cache and the TLB.
Transfer transfer_of(const Message& message, const PackedBoxes& boxes,
                     std::span<const Field> fields) {
  Index rows = 0;
  for (const Field& field : fields) {
    for (const Move& move : message.moves)
      rows += field.batch * product(move.shape) / move.shape.back();
  }
  Transfer transfer{message.peer, boxes.bytes(), boxes.bytes() < boxes.runs() * kShortRun};
  if (transfer.bytes > 0 && rows > kRowsInPiece) {
    transfer.largest_piece = round_up(transfer.bytes / rows * kRowsInPiece, kCacheLine);
  }
  return transfer;
}

}  // namespace

BoxExchange::BoxExchange(const Plan& plan, std::span<const Field> fields, Delivery delivery)
    : delivery_(delivery) {
  for (const Message& message : plan.sends) {
    outgoing_.push_back(message_at(&Move::from, message.moves, plan.source_shape, fields));
    sends_.push_back(transfer_of(message, outgoing_.back(), fields));
  }
  for (const Message& message : plan.receives) {
    incoming_.push_back(message_at(&Move::to, message.moves, plan.target_shape, fields));
    receives_.push_back(transfer_of(message, incoming_.back(), fields));
  }

  std::vector<Move> copied;
  if (plan.kept) copied.push_back(*plan.kept);
  if (delivery == Delivery::kCopy) {
    copied.insert(copied.end(), plan.wrapped.begin(), plan.wrapped.end());
  } else {
    wrapped_from_ = message_at(&Move::from, plan.wrapped, plan.source_shape, fields);
    wrapped_to_ = message_at(&Move::to, plan.wrapped, plan.target_shape, fields);
    for (const Field& field : fields) {
      sums_.push_back({reduce_kernel(field.dtype, Reduction::kSum), field.dtype});
    }
  }
  for (std::size_t field = 0; field < fields.size(); ++field) {
    const auto from = boxes_at(&Move::from, copied, plan.source_shape, fields[field]);
    const auto to = boxes_at(&Move::to, copied, plan.target_shape, fields[field]);
    for (std::size_t box = 0; box < from.size(); ++box) {
      local_copies_.push_back({field, BoxCopy(from[box], to[box])});
    }
    for (const Box& box : plan.zeroed) {
      zeroed_.push_back({field, locate(box.start, box.shape, plan.target_shape, fields[field])});
    }
  }
}

// Gathers a chunk of the target, sums it with the piece while it is contiguous, and puts it back.
void BoxExchange::add(const PackedBoxes& boxes, Targets targets, std::size_t offset,
                      std::span<const std::byte> piece) const {
  alignas(kCacheLine) std::array<std::byte, kSumChunk> chunk;
  const auto add_part = [&](const PackedBoxes::Part& part, std::size_t begin, std::size_t stop) {
    const Sum& sum = sums_[part.array];
    for (; begin < stop; begin += kSumChunk) {
      const std::size_t end = std::min(begin + kSumChunk, stop);
      const auto in_message = static_cast<std::ptrdiff_t>(part.start + begin);
      const std::array<const std::byte*, 2> terms{chunk.data(), &piece[in_message - offset]};
      part.pack.copy_range(targets[part.array], 0, chunk.data(), -in_message, begin, end);
      sum.kernel(terms, chunk.data(), count_of(sum.dtype, end - begin), 1);
      part.unpack.copy_range(chunk.data(), -in_message, targets[part.array], 0, begin, end);
    }
  };
  boxes.for_each_part(offset, piece.size(), add_part);
}

class BoxExchange::Copier : public Packer {
 public:
  Copier(const BoxExchange& owner, Sources sources, Targets targets)
      : owner_(owner), sources_(sources), targets_(targets) {}

  void pack(std::size_t send, std::size_t offset, std::span<std::byte> piece) override {
    owner_.outgoing_[send].pack(sources_, offset, piece);
  }

  void unpack(std::size_t receive, std::size_t offset, std::span<const std::byte> piece) override {
    owner_.incoming_[receive].unpack(targets_, offset, piece);
  }

  const std::byte* sent_from(std::size_t send) const override {
    return owner_.outgoing_[send].only_run(sources_);
  }

  std::byte* received_at(std::size_t receive) const override {
    const bool copies = owner_.delivery_ == Delivery::kCopy;
    return copies ? owner_.incoming_[receive].only_run(targets_) : nullptr;
  }

  void meanwhile() override {
    for (const auto& [field, copy] : owner_.local_copies_) copy(sources_[field], targets_[field]);
  }

 protected:
  const BoxExchange& owner_;
  Sources sources_;
  Targets targets_;
};

// Messages are added in the order of their senders, so that every run rounds alike. Pieces that
// arrive before their message's turn are held until then.
class BoxExchange::Adder final : public Copier {
 public:
  using Copier::Copier;

  void meanwhile() override {
    Copier::meanwhile();
    alignas(kCacheLine) std::array<std::byte, kSumChunk> chunk;
    const std::size_t bytes = owner_.wrapped_from_.bytes();
    for (std::size_t offset = 0; offset < bytes; offset += kSumChunk) {
      const std::span piece(chunk.data(), std::min(kSumChunk, bytes - offset));
      owner_.wrapped_from_.pack(sources_, offset, piece);
      owner_.add(owner_.wrapped_to_, targets_, offset, piece);
    }
  }

  void unpack(std::size_t receive, std::size_t offset, std::span<const std::byte> piece) override {
    if (receive != due_) {
      held_.resize(owner_.receives_.size());
      held_[receive].reserve(owner_.receives_[receive].bytes);
      held_[receive].insert(held_[receive].end(), piece.begin(), piece.end());
      return;
    }
    owner_.add(owner_.incoming_[due_], targets_, offset, piece);
    std::size_t added = offset + piece.size();
    while (added == owner_.receives_[due_].bytes) {
      if (++due_ >= held_.size()) break;
      owner_.add(owner_.incoming_[due_], targets_, 0, held_[due_]);
      added = held_[due_].size();
    }
  }

 private:
  std::size_t due_ = 0;
  std::vector<std::vector<std::byte>> held_;
};

template <class Exchange>
void BoxExchange::deliver(Sources sources, Targets targets, Exchange exchange) const {
  if (delivery_ == Delivery::kCopy) {
    Copier copier(*this, sources, targets);
    exchange(copier);
  } else {
    Adder adder(*this, sources, targets);
    exchange(adder);
  }
  for (const auto& [field, box] : zeroed_) fill_with_zeros(targets[field], box);
}

void BoxExchange::run(Turn& turn, Sources sources, Targets targets) const {
  deliver(sources, targets, [&](Packer& packer) { exchange(turn, sends_, receives_, packer); });
}

Ticket BoxExchange::start(Turn& turn, Sources sources) const {
  Copier copier(*this, sources, {});
  return start_exchange(turn, sends_, receives_, copier);
}

void BoxExchange::finish(Turn& turn, Ticket ticket, Sources sources, Targets targets) const {
  deliver(sources, targets,
          [&](Packer& packer) { finish_exchange(turn, ticket, receives_, packer); });
}

}  // namespace jaxmpi
