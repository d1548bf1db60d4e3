#include "links/notes.h"

#include "transport/exchange.h"

namespace jaxmpi::links {
namespace {

class NotePacker final : public Packer {
 public:
  NotePacker(std::span<const Note> outgoing, std::span<Note> incoming)
      : outgoing_(outgoing), incoming_(incoming) {}

  void pack(std::size_t send, std::size_t /*offset*/, std::span<std::byte> piece) override {
    std::memcpy(piece.data(), &outgoing_[send].value, sizeof(Note::value));
  }
  void unpack(std::size_t receive, std::size_t /*offset*/,
              std::span<const std::byte> piece) override {
    std::memcpy(&incoming_[receive].value, piece.data(), sizeof(Note::value));
  }

 private:
  std::span<const Note> outgoing_;
  std::span<Note> incoming_;
};

std::vector<Transfer> transfers_of(std::span<const Note> notes) {
  std::vector<Transfer> transfers;
  for (const Note& note : notes) transfers.push_back({note.peer, sizeof note.value});
  return transfers;
}

}  // namespace

void swap_notes(Turn& turn, std::span<const Note> outgoing, std::span<Note> incoming) {
  NotePacker packer(outgoing, incoming);
  exchange(turn, transfers_of(outgoing), transfers_of(incoming), packer);
}

std::uint64_t meet(Turn& turn, std::uint64_t value) {
  const int size = turn.size();
  for (int distance = 1; distance < size; distance *= 2) {
    const Note ours{(turn.rank() + distance) % size, value};
    Note theirs{(turn.rank() + size - distance) % size};
    swap_notes(turn, {&ours, 1}, {&theirs, 1});
    value = std::max(value, theirs.value);
  }
  return value;
}

}  // namespace jaxmpi::links
