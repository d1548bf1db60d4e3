// Seeded stress of the shared-memory protocol, with random delays. CI runs it under TSan.
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <numeric>
#include <random>

#include "collectives/moves.h"
#include "collectives/reductions.h"
#include "thread_ranks.h"
#include "transport/mailbox.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kChunkBytes = 8192;

using Words = std::vector<std::uint32_t>;

// Mostly nothing, and at times long enough for the others to fill every ring.
void dawdle(std::mt19937& random) {
  const auto lot = random() % 256;
  if (lot == 0) std::this_thread::sleep_for(std::chrono::microseconds(random() % 500));
  if (lot < 16) std::this_thread::yield();
}

Words words_of(std::uint64_t seed, std::size_t count) {
  Words words(count);
  std::iota(words.begin(), words.end(), static_cast<std::uint32_t>(mix(seed, count)));
  return words;
}

Leaf leaf_of(const Words& input, Words& output, std::size_t count) {
  return {reinterpret_cast<const std::byte*>(input.data()),
          reinterpret_cast<std::byte*>(output.data()), 4 * count, Dtype::kUint32};
}

// Each rank posts a series of messages, each to some of the others, and takes theirs as they come.
class LaneRank {
 public:
  static constexpr std::uint64_t kMessages = 3000;

  LaneRank(Lane& lane, int rank, int size) : lane_(lane), rank_(rank), next_from_(size) {}

  void run() {
    for (bool busy = true; busy; dawdle(random_)) {
      bool moved = posted_ < kMessages && post();
      busy = posted_ < kMessages;
      for (int source = 0; source < std::ssize(next_from_); ++source) {
        std::uint64_t& next = next_from_[source];
        while (next < kMessages && !is_for(rank_, source, next)) ++next;
        if (next == kMessages) continue;
        busy = true;
        moved |= take(source, next);
      }
      if (!moved) std::this_thread::yield();
    }
  }

 private:
  static bool is_for(int target, int source, std::uint64_t number) {
    return target != source && mix(mix(number / 100, source), target) % 4 != 0;
  }

  // Runs of messages that fit a slot alternate with runs of any size.
  static Words message(int source, std::uint64_t number) {
    const std::uint64_t seed = mix(mix(1, number), source);
    return words_of(seed, seed % (number / 150 % 2 == 0 ? 40 : kChunkBytes / 4 + 1));
  }

  bool post() {
    std::vector<int> targets;
    for (int target = 0; target < std::ssize(next_from_); ++target) {
      if (!is_for(target, rank_, posted_)) continue;
      if (!lane_.can_post(target)) return false;
      targets.push_back(target);
    }
    std::byte* chunk = lane_.try_claim();
    if (chunk == nullptr) return false;
    const Words words = message(rank_, posted_);
    const std::span bytes = std::as_bytes(std::span(words));
    std::copy(bytes.begin(), bytes.end(), chunk);
    for (const int target : targets) {
      lane_.post(target, posted_, {chunk, bytes.size()}, targets.size() == 1);
      dawdle(random_);
    }
    ++posted_;
    return true;
  }

  bool take(int source, std::uint64_t& number) {
    const Lane::Message found = lane_.peek(source);
    if (!found) return false;
    dawdle(random_);
    Words words(found.data.size() / 4);
    std::copy(found.data.begin(), found.data.end(), reinterpret_cast<std::byte*>(words.data()));
    EXPECT_EQ(found.label, number);
    EXPECT_EQ(words, message(source, number++));
    lane_.release(source);
    return true;
  }

  Lane& lane_;
  int rank_;
  std::mt19937 random_{static_cast<unsigned>(rank_)};
  std::uint64_t posted_ = 0;
  std::vector<std::uint64_t> next_from_;
};

TEST(SharedMemory, LaneKeepsOrderAndContents) {
  for (const int size : {2, 3, 9}) {
    on_threads(size, kChunkBytes, [size](Communicator& communicator) {
      LaneRank(communicator.lane(), communicator.rank(), size).run();
    });
  }
}

// One call, which `seed` chooses alike on all ranks.
void check_random_call(Communicator& communicator, std::uint64_t seed) {
  const int size = communicator.size();
  const int rank = communicator.rank();
  std::mt19937 random(seed);
  const std::size_t count = random() % (random() % 4 == 0 ? 3 * kChunkBytes : 70);
  const auto root = static_cast<int>(random() % size);
  const int before = (rank + size - 1) % size;
  const auto input_of = [&](int source) { return words_of(seed * 64 + source, count); };
  const auto sum_below = [&](int end) {
    Words sum(count);
    for (int source = 0; source < end; ++source) {
      const Words words = input_of(source);
      std::transform(sum.begin(), sum.end(), words.begin(), sum.begin(), std::plus());
    }
    return sum;
  };

  const Words input = input_of(rank);
  Words output = input;
  Leaf leaf = leaf_of(random() % 2 == 0 ? input : output, output, count);
  const Payload payload(leaf);
  const auto kind = random() % 7;
  Turn turn(communicator, {.signature = seed},
            kind == 6 ? Turn::Kind::kPointToPoint : Turn::Kind::kCollective);
  Words expected = input_of(before);
  if (kind == 0) {
    allreduce(turn, payload, {});
    expected = sum_below(size);
  } else if (kind == 1) {
    reduce(turn, payload, {}, root);
    expected = sum_below(rank == root ? size : 0);
  } else if (kind == 2) {
    scan(turn, payload, {}, /*exclusive=*/false);
    expected = sum_below(rank + 1);
  } else if (kind == 3) {
    bcast(turn, payload, root);
    expected = input_of(root);
  } else if (kind == 4) {
    output.resize(count * size);
    leaf = leaf_of(input, output, count);
    allgather(turn, payload);
    expected.clear();
    for (int source = 0; source < size; ++source) {
      const Words words = input_of(source);
      expected.insert(expected.end(), words.begin(), words.end());
    }
  } else if (kind == 5) {
    pass_along(turn, payload, shift_partners(turn, 1, /*periodic=*/true));
  } else {
    communicator.mailbox().send_and_receive(turn, Channel::kUser, payload, {(rank + 1) % size, 0},
                                            payload, {before, 0});
  }
  EXPECT_EQ(output, expected) << "seed " << seed << ", rank " << rank << " of " << size;
}

TEST(SharedMemory, MixedCallsGiveRightResults) {
  for (const int size : {2, 3, 5}) {
    on_threads(size, kChunkBytes, [](Communicator& communicator) {
      std::mt19937 random(communicator.rank());
      for (std::uint64_t seed = 0; seed < 500; ++seed) {
        dawdle(random);
        check_random_call(communicator, seed);
      }
    });
  }
}

// Each rank chooses for itself how it sends and receives.
TEST(SharedMemory, SpooledMessagesMixWithStreams) {
  if (spool::open(spool::our_name()) == nullptr) GTEST_SKIP() << "there is no spool";
  on_threads(3, kChunkBytes, [](Communicator& communicator) {
    const int rank = communicator.rank();
    const Address to{(rank + 1) % 3, 0};
    const Address from{(rank + 2) % 3, 0};
    Mailbox& mailbox = communicator.mailbox();
    std::mt19937 random(rank);
    for (std::uint64_t call = 0; call < 300; ++call) {
      dawdle(random);
      const std::size_t count = std::array{2, 3, 300, 3000}[mix(call, 0) % 4];
      const Words input = words_of(3 * call + rank, count);
      Words output(count);
      Leaf leaf = leaf_of(input, output, count);
      const Payload payload(leaf);
      Turn turn(communicator, {}, Turn::Kind::kPointToPoint);
      Receipt receipt;
      if (const auto way = random() % 3; way == 0) {
        mailbox.send_and_receive(turn, Channel::kUser, payload, to, payload, from);
      } else if (way == 1) {
        const Ticket ticket = mailbox.start(turn, Channel::kUser, payload, to, from, receipt);
        mailbox.finish(turn, ticket, payload, from);
      } else {
        mailbox.finish(turn, mailbox.start(turn, Channel::kUser, payload, to, {}, receipt), {}, {});
        mailbox.send_and_receive(turn, Channel::kUser, {}, {}, payload, from);
      }
      EXPECT_EQ(output, words_of(3 * call + from.peer, count)) << "call " << call;
    }
  });
}

// Which ranks work in place, and so cannot lend, changes from call to call.
TEST(SharedMemory, LoansMixWithChunks) {
  if (!TrialLoan::ours().works()) GTEST_SKIP() << "this system forbids process_vm_readv";
  // The last round is as long as the message that carries a loan.
  constexpr std::size_t kCount = (32 * kChunkBytes + sizeof(Loan)) / 4;
  std::atomic<int> loans = 0;
  on_threads(3, kChunkBytes, [&](Communicator& communicator) {
    const int rank = communicator.rank();
    std::mt19937 random(rank);
    for (std::uint64_t call = 0; call < 60; ++call) {
      dawdle(random);
      const Words input = words_of(3 * call + rank, kCount);
      Words output = input;
      const bool in_place = random() % 3 == 0;
      Leaf leaf = leaf_of(in_place ? output : input, output, kCount);
      Turn turn(communicator, {});
      loans += !in_place && turn.lending_choice()->lends() ? 1 : 0;
      pass_along(turn, Payload(leaf), shift_partners(turn, 1, /*periodic=*/true));
      EXPECT_EQ(output, words_of(3 * call + (rank + 2) % 3, kCount)) << "call " << call;
    }
  });
  EXPECT_GE(loans, 15);
}

TEST(SharedMemory, ARankStopsLendingToOneThatDoesNotLendBack) {
  if (!TrialLoan::ours().works()) GTEST_SKIP() << "this system forbids process_vm_readv";
  constexpr std::size_t kCount = 32 * kChunkBytes / 4;
  on_threads(2, kChunkBytes, [&](Communicator& communicator) {
    const int rank = communicator.rank();
    const Words input = words_of(rank, kCount);
    Words output(kCount);
    Leaf leaf = leaf_of(input, output, kCount);
    Turn turn(communicator, {});
    LendingChoice& choice = *turn.lending_choice();
    for (std::uint64_t call = 0, now = 0; rank == 0 && call < 20; ++call) {
      const std::uint64_t cost = choice.lends() ? 1 : 2;
      choice.finish_call(cost, now += cost);
    }
    EXPECT_EQ(choice.lends(), rank == 0);
    pass_along(turn, Payload(leaf), shift_partners(turn, 1, /*periodic=*/true));
    EXPECT_EQ(output, words_of(1 - rank, kCount));
    EXPECT_FALSE(choice.lends());
  });
}

TEST(SharedMemory, TheRootOfABroadcastLendsEvenInPlace) {
  if (!TrialLoan::ours().works()) GTEST_SKIP() << "this system forbids process_vm_readv";
  constexpr std::size_t kCount = 70'001;
  std::atomic<int> loans = 0;
  on_threads(3, kChunkBytes, [&](Communicator& communicator) {
    const int rank = communicator.rank();
    std::mt19937 random(rank);
    for (std::uint64_t call = 0; call < 15; ++call) {
      dawdle(random);
      Words words = words_of(3 * call + rank, kCount);
      Leaf leaf = leaf_of(words, words, kCount);
      Turn turn(communicator, {});
      loans += turn.lending_choice()->lends() ? 1 : 0;
      bcast(turn, Payload(leaf), 1);
      EXPECT_EQ(words, words_of(3 * call + 1, kCount)) << "call " << call;
    }
  });
  EXPECT_EQ(loans, 5);
}

TEST(SharedMemory, TheRootOfAGatherLendsItsResult) {
  if (!TrialLoan::ours().works()) GTEST_SKIP() << "this system forbids process_vm_writev";
  constexpr std::size_t kCount = 70'001;
  std::vector<std::uint64_t> loans;
  on_threads(3, kChunkBytes, [&](Communicator& communicator) {
    const int rank = communicator.rank();
    std::mt19937 random(rank);
    for (std::uint64_t call = 0; call < 15; ++call) {
      dawdle(random);
      const Words input = words_of(3 * call + rank, kCount);
      Words output(rank == 1 ? 3 * kCount : 0), expected;
      Leaf leaf = leaf_of(input, output, kCount);
      Turn turn(communicator, {.is_in_driver_memory = call == 12});
      if (rank == 1 && turn.lends(*turn.lending_choice())) loans.push_back(call);
      gather(turn, Payload(leaf), 1);
      for (int source = 0; source < 3 && rank == 1; ++source) {
        expected.append_range(words_of(3 * call + source, kCount));
      }
      EXPECT_EQ(output, expected) << "call " << call;
    }
  });
  EXPECT_EQ(loans, (std::vector<std::uint64_t>{10, 11, 13, 14}));  // those of the first trial
}

TEST(SharedMemory, ALoanFromTheWrongPlaceIsNoticed) {
  TrialLoan other_process = TrialLoan::ours();
  ++other_process.number;
  EXPECT_FALSE(other_process.works());
  std::array<std::byte, 8> room{};
  EXPECT_THROW(Loan::of(nullptr).copy_to(room), Error);
}

TEST(SharedMemory, AReplyUsesTheChunkThatCame) {
  on_threads(2, kChunkBytes, [](Communicator& communicator) {
    Lane& lane = communicator.lane();
    if (communicator.rank() == 0) {
      return lane.post(1, 0, {lane.try_claim(), kChunkBytes}, /*is_only_use=*/true);
    }
    while (!lane.peek(0)) std::this_thread::yield();
    const std::byte* came = lane.peek(0).data.data();
    lane.release(0);
    EXPECT_EQ(lane.try_claim(), came);
  });
}

TEST(SharedMemory, JournalNeverShowsAnOverwrittenCall) {
  constexpr std::uint64_t kCalls = 4 * Journal::kLength;
  Journal journal;
  const std::jthread writer([&] {
    for (std::uint64_t number = 1; number <= kCalls; ++number) {
      journal.append(0, static_cast<SiteIndex>(number), static_cast<std::int32_t>(number));
    }
  });
  for (std::uint64_t count = 0, age = 0; count < kCalls; age = (age + 1) % 4) {
    count = journal.count();
    const std::uint64_t number = count + age - std::min(count, Journal::kLength);
    if (const auto entry = journal.at(number)) {
      ASSERT_EQ(entry->site, number);
      ASSERT_EQ(entry->control, number);
    }
  }
}

}  // namespace
}  // namespace jaxmpi
