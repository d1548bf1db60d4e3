#include "base/pipeline.h"

#include <gtest/gtest.h>

#include <vector>

#include "base/error.h"

namespace jaxmpi {
namespace {

TEST(Pipeline, KeepsTheOrderOfSecondHalvesAndStopsAtAnError) {
  std::vector<std::size_t> held(4), order;
  const Task first = [&](std::size_t task, int thread) { held[thread] = task; };
  const Task second = [&](std::size_t task, int thread) {
    if (task == 50) fail("on purpose");
    order.push_back(held[thread]);
  };
  EXPECT_THROW(run_pipeline(100, 4, first, second), Error);
  ASSERT_EQ(order.size(), 50U);
  for (std::size_t task = 0; task < order.size(); ++task) EXPECT_EQ(order[task], task);
}

}  // namespace
}  // namespace jaxmpi
