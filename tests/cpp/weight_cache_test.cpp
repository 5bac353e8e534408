#include "backend/weight_cache.h"

#include <gtest/gtest.h>

#include <latch>
#include <stdexcept>
#include <thread>

namespace rabbet {
namespace {

TEST(WeightCache, MakesAWeightOnceAndKeepsNoOtherWaiting) {
  WeightCache<int> cache;
  std::latch started(1), other_made(1);
  std::atomic<int> fills = 0;
  const auto slowly = [&](const auto& /*weight*/) {
    if (fills++ == 0) started.count_down();
    other_made.wait();
  };
  std::shared_ptr<const Weight> first, second;
  {
    const std::jthread maker([&] { first = cache.get<Weight>(1, 8, slowly); });
    started.wait();
    const std::jthread waiter([&] { second = cache.get<Weight>(1, 8, slowly); });
    EXPECT_EQ(cache.get<Weight>(2, 4, [](const auto& /*weight*/) {})->bytes, 4);
    other_made.count_down();
  }
  EXPECT_EQ(fills, 1);
  EXPECT_EQ(first, second);
}

TEST(WeightCache, StartsAgainAfterAFailure) {
  WeightCache<int> cache;
  const auto fails = [](const auto& /*weight*/) { throw std::runtime_error("cancelled"); };
  EXPECT_THROW(cache.get<Weight>(1, 8, fails), std::runtime_error);
  EXPECT_FALSE(cache.holds(1));
  const auto weight = cache.get<Weight>(1, 8, [](const auto& /*weight*/) {});
  EXPECT_TRUE(cache.holds(1));
}

}  // namespace
}  // namespace rabbet
