#include "kernels/box_copy.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

namespace jaxmpi {
namespace {

using Bytes = std::vector<std::byte>;

class BoxCopyTest : public testing::Test {
 protected:
  struct Array {
    Bytes bytes;
    StridedBox box;
  };

  int between(int low, int high) { return std::uniform_int_distribution(low, high)(engine_); }

  std::vector<int> random_counts() {
    std::vector<int> counts(between(0, 4));
    for (int& count : counts) count = between(0, 20) == 0 ? 0 : between(1, 5);
    return counts;
  }

  // A box with these counts somewhere in an array of random bytes.
  Array random_array(const std::vector<int>& counts, int element_bytes) {
    StridedBox box{0, std::vector<Extent>(counts.size()), static_cast<std::size_t>(element_bytes)};
    std::ptrdiff_t stride = element_bytes;
    for (std::size_t axis = counts.size(); axis-- > 0;) {
      const int margin = between(0, 1) * between(1, 2);
      box.offset += between(0, margin) * stride;
      box.extents[axis] = {counts[axis], stride};
      stride *= counts[axis] + margin;
    }
    Bytes bytes(stride);
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(between(1, 255));
    return {bytes, box};
  }

  // Where each byte of the box is, in row-major order.
  static std::vector<std::size_t> addresses(const StridedBox& box) {
    std::vector<std::size_t> result;
    for (std::size_t byte = 0; byte < box.bytes(); ++byte) {
      std::size_t address = box.offset + byte % box.element_bytes;
      std::size_t rest = byte / box.element_bytes;
      for (std::size_t axis = box.extents.size(); axis-- > 0; rest /= box.extents[axis].count) {
        address += rest % box.extents[axis].count * box.extents[axis].stride;
      }
      result.push_back(address);
    }
    return result;
  }

 private:
  std::mt19937 engine_{11};
};

TEST_F(BoxCopyTest, CopiesTheBoxAndNothingElse) {
  for (int element_bytes = 1; element_bytes <= 300; ++element_bytes) {
    const std::vector<int> counts = random_counts();
    const Array from = random_array(counts, element_bytes % 140 + 1);
    const Array to = random_array(counts, element_bytes % 140 + 1);
    Bytes expected = to.bytes;
    const auto sources = addresses(from.box);
    const auto targets = addresses(to.box);
    for (std::size_t byte = 0; byte < sources.size(); ++byte) {
      expected[targets[byte]] = from.bytes[sources[byte]];
    }
    for (const Stores stores : {Stores::kCached, Stores::kStreamed}) {
      Bytes found = to.bytes;
      BoxCopy(from.box, to.box, stores)(from.bytes.data(), found.data());
      ASSERT_EQ(found, expected);
    }
  }
}

TEST_F(BoxCopyTest, ZeroesTheBoxAndNothingElse) {
  for (int trial = 0; trial < 100; ++trial) {
    Array array = random_array(random_counts(), between(1, 16));
    Bytes expected = array.bytes;
    for (const std::size_t address : addresses(array.box)) expected[address] = std::byte{0};
    fill_with_zeros(array.bytes.data(), array.box);
    ASSERT_EQ(array.bytes, expected);
  }
}

TEST_F(BoxCopyTest, PacksAndUnpacksInPiecesOfAnySize) {
  for (int trial = 0; trial < 200; ++trial) {
    constexpr std::size_t kArrays = 3;
    PackedBoxes boxes;
    Bytes message;
    std::vector<Bytes> originals(kArrays);
    std::vector<Bytes> wiped(kArrays);
    std::vector<const std::byte*> sources;
    std::vector<std::byte*> targets;
    for (std::size_t index = 0; index < kArrays; ++index) {
      const Array array = random_array(random_counts(), between(1, trial % 4 == 0 ? 150 : 16));
      boxes.append(index, array.box, index == 0 ? Stores::kCached : Stores::kStreamed);
      originals[index] = wiped[index] = array.bytes;
      for (const std::size_t address : addresses(array.box)) {
        message.push_back(array.bytes[address]);
        wiped[index][address] = std::byte{0};
      }
      sources.push_back(originals[index].data());
      targets.push_back(wiped[index].data());
    }
    ASSERT_EQ(boxes.bytes(), message.size());
    for (std::size_t offset = 0; offset < message.size();) {
      Bytes piece(std::min<std::size_t>(between(1, 1 << between(2, 11)), message.size() - offset));
      boxes.pack(sources, offset, piece);
      ASSERT_TRUE(std::equal(piece.begin(), piece.end(), message.begin() + offset));
      boxes.unpack(targets, offset, piece);
      offset += piece.size();
    }
    ASSERT_EQ(wiped, originals);
  }
}

}  // namespace
}  // namespace jaxmpi
