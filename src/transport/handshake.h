// MPI's collectives may corrupt memory when their ranks give different sizes, and so crash before
// the watch can say why. Comparing labels before each would double the time of a small one.
//
// So all ranks predict the next call from the same history. That call goes straight to MPI, and any
// other waits for a handshake. Of two calls that differ, at most one ever reaches MPI.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <utility>

#include "base/hash.h"
#include "mpi/library.h"

namespace jaxmpi {

class Communicator;

// Expects what came next when the latest calls were last the same, or else a repeat.
class Predictor {
 public:
  // Records the call, and says whether it was the expected one.
  bool expected(std::uint64_t signature) {
    const std::uint64_t context = mix(mix(mix(mix(0, earlier_[0]), earlier_[1]), last_), repeats_);
    const auto known = next_.find(context);
    const bool is_right = signature == (known == next_.end() ? last_ : known->second);
    if (!is_right) {
      if (next_.size() == kMostContexts) next_.clear();
      next_[context] = signature;
    }
    repeats_ = signature == last_ ? std::min(repeats_ + 1, kMostRepeats) : 0;
    if (repeats_ == 0) earlier_ = {earlier_[1], std::exchange(last_, signature)};
    return is_right;
  }

 private:
  static constexpr std::size_t kMostContexts = 1U << 14U;
  static constexpr std::uint64_t kMostRepeats = 1024;

  std::array<std::uint64_t, 2> earlier_{};  // the last two calls that differed from their next
  std::uint64_t last_ = 0;
  std::uint64_t repeats_ = 0;
  std::unordered_map<std::uint64_t, std::uint64_t> next_;
};

// Finds out whether all the communicator's ranks, or all its leaders, are in the same call.
class Handshake {
 public:
  Handshake(const Communicator& communicator, bool among_leaders, std::uint64_t label)
      : communicator_(communicator), among_leaders_(among_leaders), ours_(label) {}
  Handshake(const Handshake&) = delete;
  Handshake& operator=(const Handshake&) = delete;

  // Says whether the answer is known. It waits for nobody.
  bool advance();
  std::optional<int> dissenter() const { return dissenter_; }

 private:
  const Communicator& communicator_;
  bool among_leaders_;
  std::uint64_t ours_;
  std::uint64_t theirs_ = 0;
  int distance_ = 1;
  bool is_in_round_ = false;
  mpi::Request send_;
  mpi::Request receive_;
  std::optional<int> dissenter_;
};

}  // namespace jaxmpi
