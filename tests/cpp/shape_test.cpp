#include "ir/extent.h"

#include <gtest/gtest.h>

namespace rabbet {
namespace {

TEST(Shape, CountRefusesOverflowAndNegativeExtents) {
  EXPECT_EQ(count(Dims{2, 0, 5}), 0);
  EXPECT_THROW(count(Dims{1LL << 40, 1LL << 40}), Error);
  EXPECT_THROW(count(Dims{0, 1LL << 40, 1LL << 40}), Error);
  EXPECT_THROW(count(Dims{2, -1}), Error);
}

TEST(Shape, ReshapeKeepsStridesOnlyWhereAxesAreAdjacent) {
  // The first 4 of 10 channels of a 2x3 image.
  const Dims shape{2, 3, 4};
  const Dims strides{30, 10, 1};
  EXPECT_EQ(reshaped_strides(shape, strides, {6, 2, 2}), (Extents{10, 2, 1}));
  EXPECT_FALSE(reshaped_strides(shape, strides, {2, 12}));
}

}  // namespace
}  // namespace rabbet
