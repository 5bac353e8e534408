// Places buffers with known lifetimes in one address range.
#pragma once

#include <cstdint>
#include <span>

namespace rabbet {

struct Buffer {
  int64_t size = 0;
  int64_t first = 0, last = 0;  // The steps at which it is live, inclusive.
  int64_t offset = 0;
};

// The most bytes live at one step.
int64_t lower_bound(std::span<const Buffer> buffers);

// Sets each offset to a sum of sizes, so that aligned sizes give aligned offsets. Returns the
// height. The effort is bounded by a count, not a clock, so the result repeats.
// It looks no further once the height is within `waste`, as a share of the bound.
int64_t pack(std::span<Buffer> buffers, double waste = 0);

// Lays each buffer in turn on top of those that are live with it. That takes no search.
struct Stacked {
  int64_t height, bound;
};
Stacked stack(std::span<Buffer> buffers, std::span<const int32_t> order);

}  // namespace rabbet
