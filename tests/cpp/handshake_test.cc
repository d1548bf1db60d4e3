#include "transport/handshake.h"

#include <gtest/gtest.h>

#include <random>
#include <string_view>

namespace jaxmpi {
namespace {

TEST(Predictor, LearnsLoops) {
  for (const std::string_view step : {"a", "ab", "aab", "aaaaaaaaaab", "abacabad", "abbcbbbd"}) {
    Predictor predictor;
    for (int round = 0; round < 20; ++round) {
      int surprises = 0;
      for (const char call : step) surprises += predictor.expected(call) ? 0 : 1;
      if (round >= 3) {
        EXPECT_LE(surprises, step == "abacabad" ? 2 : 0) << step;
      }
    }
  }
}

TEST(Predictor, NeverExpectsTwoCalls) {
  std::mt19937 random(1);
  Predictor predictor;
  for (int step = 0; step < 500; ++step) {
    int expected = 0;
    for (const std::uint64_t call : {1, 2, 3}) expected += Predictor(predictor).expected(call);
    EXPECT_LE(expected, 1);
    predictor.expected(1 + random() % 3);
  }
}

}  // namespace
}  // namespace jaxmpi
