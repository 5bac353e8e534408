#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "plan/packer/problem.h"
#include "sample.h"

namespace rabbet {
namespace {

using packing::Outcome;

bool collide(const Buffer& a, const Buffer& b) {
  return a.first <= b.last && b.first <= a.last &&
         std::max(a.offset, b.offset) < std::min(a.offset + a.size, b.offset + b.size);
}

bool clear_of_earlier(std::span<const Buffer> buffers, size_t i) {
  return std::none_of(buffers.begin(), buffers.begin() + i,
                      [&](const Buffer& other) { return collide(other, buffers[i]); });
}

void expect_valid(std::span<const Buffer> buffers, int64_t height) {
  for (size_t i = 0; i < buffers.size(); ++i) {
    EXPECT_GE(buffers[i].offset, 0);
    EXPECT_LE(buffers[i].offset + buffers[i].size, height);
    EXPECT_TRUE(clear_of_earlier(buffers, i)) << "buffer " << i;
  }
}

bool fits_by_brute_force(std::span<Buffer> buffers, int64_t capacity, size_t i = 0) {
  if (i == buffers.size()) return true;
  for (buffers[i].offset = 0; buffers[i].offset + buffers[i].size <= capacity;
       ++buffers[i].offset) {
    if (clear_of_earlier(buffers, i) && fits_by_brute_force(buffers, capacity, i + 1)) return true;
  }
  return false;
}

// Every step is filled exactly, which often leaves no placement at the lower bound.
std::vector<Buffer> full_problem(std::mt19937& random, int64_t steps, int64_t capacity) {
  std::vector<Buffer> buffers;
  for (int64_t step = 0; step < steps; ++step) {
    int64_t free = capacity;
    for (const Buffer& buffer : buffers) free -= buffer.last >= step ? buffer.size : 0;
    for (; free > 0; free -= buffers.back().size) {
      const auto size = static_cast<int64_t>(1 + random() % 4);
      buffers.push_back({std::min(size, free), step, step + static_cast<int64_t>(random() % 4)});
    }
  }
  return buffers;
}

TEST(Packing, SearchAgreesWithBruteForce) {
  std::mt19937 random(1);
  uint32_t impossible = 0;
  for (uint32_t trial = 0; trial < seeds(10000); ++trial) {
    const int64_t capacity = 5 + trial % 3;
    std::vector<Buffer> buffers = full_problem(random, 12, capacity);
    if (trial % 2) buffers.erase(buffers.begin() + random() % buffers.size());
    packing::Placement found;
    const Outcome outcome = search(packing::Problem(buffers), capacity, {}, found);
    if (outcome == Outcome::found) {
      for (size_t i = 0; i < buffers.size(); ++i) buffers[i].offset = found.offsets[i];
      expect_valid(buffers, capacity);
    } else {
      ++impossible;
      ASSERT_FALSE(fits_by_brute_force(buffers, capacity)) << "trial " << trial;
    }
  }
  EXPECT_GE(impossible, seeds(10000) / 500);
}

TEST(Packing, KeepsAlignmentAndRepeats) {
  std::mt19937 random(2);
  for (uint32_t trial = 0; trial < seeds(20); ++trial) {
    std::vector<Buffer> buffers = full_problem(random, 30, 12);
    for (Buffer& buffer : buffers) buffer.size = (buffer.size - 1) * 64;
    std::vector<Buffer> again = buffers;
    const int64_t height = pack(buffers);
    expect_valid(buffers, height);
    EXPECT_EQ(pack(again), height);
    for (size_t i = 0; i < buffers.size(); ++i) {
      EXPECT_EQ(buffers[i].offset % 64, 0);
      EXPECT_EQ(buffers[i].offset, again[i].offset);
    }
  }
}

TEST(Packing, LifetimesIncludeTheLastStep) {
  std::vector<Buffer> buffers{{5, 0, 1}, {7, 1, 2}, {4, 2, 2}, {9, 3, 3}};
  EXPECT_EQ(lower_bound(buffers), 12);
  EXPECT_EQ(pack(buffers), 12);
  EXPECT_EQ(pack({}), 0);
}

}  // namespace
}  // namespace rabbet
