// The ways to sum a block of a FilterGradient.
#pragma once

#include "backend/cpu/gradients/pixels.h"
#include "backend/cpu/gradients/scratch.h"

namespace rabbet::cpu {

// An estimate: reading an element takes as long as so many products.
constexpr int64_t kReadInProducts = 12;

struct FilterShape {
  FilterShape(const Graph& graph, const Node& node);

  bool is_depthwise() const { return groups > 1 && channels == 1 && outputs == 1; }
  bool is_matrix() const { return pointwise && groups == 1; }

  PixelAxes axes;
  int64_t groups, channels, outputs;  // The last two count one group's.
  int64_t taps, pixels;               // Of the window, and of dy.
  bool pointwise;                     // x is a matrix, and the last axis has all its rows.
  // x and dy have changed roles, here too, so that the sums lie as the result does.
  bool swapped = false;
};

// Some channels by some outputs of some groups; with several groups, by all of theirs.
// Its sums are [taps][channels][groups * outputs], in rows that have room for whole vectors.
struct FilterBlock {
  int64_t groups, channels, outputs;
  int64_t pitch;  // Of the sums.

  int64_t columns() const { return groups * outputs; }
  int64_t width() const { return groups * channels; }
};

// The operands, from a block's first channel and output on.
struct FilterFactors {
  const float* x;
  Pixel strides;
  int64_t channel_stride;
  Block dy;
};

// The pixels are summed in `steps`, which depend on the shape alone.
class FilterSums {
 public:
  virtual ~FilterSums() = default;

  virtual int64_t scratch_bytes(const FilterBlock& largest) const = 0;
  // Of the steps [first, end).
  virtual void sum(const FilterFactors& factors, const FilterBlock& block, int64_t first,
                   int64_t end, float* sums, std::byte* scratch) const = 0;

  int64_t steps = 1;
  int64_t widest = 1;  // The width that a block should not exceed.
  double seconds = 0;
};

// `near_bytes` is how much of the second cache a block's x may take.
std::unique_ptr<FilterSums> direct_sums(const FilterShape& shape, int64_t near_bytes);
// For a shape that `is_matrix`.
std::unique_ptr<FilterSums> matrix_sums(const FilterShape& shape, int64_t near_bytes);
// Null if the window does not suit.
std::unique_ptr<FilterSums> winograd_sums(const FilterShape& shape, int64_t near_bytes);

}  // namespace rabbet::cpu
