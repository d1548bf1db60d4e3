// The chunks of shared memory that a rank may write. They start as those of its own segment.
//
// Reading a chunk pulls its lines into the reader's cache, and the writer's next use would pull
// them back. So a chunk can change hands with its message: the reader's next message goes into
// lines that it already holds, and each line crosses between the cores once instead of twice.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace jaxmpi {

class ChunkPool {
 public:
  // How many a rank starts with, and how many it never gives away: no peer need give any back.
  struct Stock {
    std::size_t chunks;
    std::size_t fewest;
  };

  struct Reader {
    int peer;
    std::uint64_t position;  // of its message
  };

  struct Chunk {
    std::uint16_t number;        // among all of the node
    std::size_t warm_bytes = 0;  // how much of it this rank has just read
    std::vector<Reader> readers{};
  };

  ChunkPool(int rank, Stock stock) : fewest_(stock.fewest) {
    for (std::size_t index = 0; index < stock.chunks; ++index) {
      keep(static_cast<std::uint16_t>(rank * stock.chunks + index), 0);
    }
  }

  // Looks for a chunk whose readers have all finished, newest first.
  template <class HasFinished>
  bool claim(HasFinished has_finished) {
    for (claimed_ = chunks_.size(); claimed_-- > 0;) {
      std::vector<Reader>& readers = chunks_[claimed_].readers;
      while (!readers.empty() && has_finished(readers.back())) readers.pop_back();
      if (readers.empty()) return true;
    }
    return false;
  }

  const Chunk& claimed() const { return chunks_[claimed_]; }

  void add_reader(Reader reader) {
    chunks_[claimed_].readers.push_back(reader);
    chunks_[claimed_].warm_bytes = 0;
  }

  bool can_spare_one() const { return chunks_.size() > fewest_; }
  void give_away() { chunks_.erase(chunks_.begin() + static_cast<std::ptrdiff_t>(claimed_)); }
  void keep(std::uint16_t number, std::size_t warm_bytes) {
    chunks_.push_back({number, warm_bytes});
  }

 private:
  std::size_t fewest_;
  std::vector<Chunk> chunks_;
  std::size_t claimed_ = 0;
};

}  // namespace jaxmpi
