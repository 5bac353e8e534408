// Products with a quarter fewer multiplications, for processors whose adders idle beside their
// multipliers. In half of the columns, one multiplication serves a pair of steps along the depth:
//   a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
// The last two terms are summed once for each row, and once for each column (Winograd, 1968).
//
// That rounds about as the plain sum does only if both factors are of one size. So each row of a,
// and each such column of b, is divided by its *unit*, a power of two near its root mean square.
// A row is summed plainly if it is not finite, if it is nearly constant, or if nearly all its
// energy (the sum of its squares) lies where the weights are small. That depends on no other row.
#pragma once

#include "backend/cpu/simd/gemm.h"

namespace rabbet::cpu {

// What has been done to a factor's panels. Each array is readable for whole vectors.
struct Balance {
  float* units;  // Of each column: 1 where it is not paired, and 0 where it is all zeros.
  float* pairs;  // Each column's sum of b0 b1.
  // For each step along the depth, the mean square of its weights; 0 if one is next to nothing.
  float* gains;
};

struct RowBalance {
  float unit;  // 0 for a row that is summed plainly.
  // Of each piece of a paired sum: minus an equal share of the sum of a0 a1, so that none drifts.
  float start;
};

// Beside a FloatProduct, whose `a` are balanced rows of one kind, and whose depth is even.
struct PairedProduct {
  const RowBalance* rows;
  const float *units, *pairs;  // From its first column on.
  float* earlier;              // Room for its rows by one panel.
};

// Rows to balance. Each is `depth / run` runs of consecutive elements, and `run` is even.
struct RowsToBalance {
  int64_t rows, depth, run;
  const float* const* from;
  const int32_t* offsets;  // As FloatProduct's.
  float** to;  // Room for each, or `from` again. One that needs no copy gets its own address.
  const float* gains;
};

struct Pairs {
  // In place. If the weights are sparse, nearly constant or not finite it gives false, and leaves
  // them as they were, with units of 1. `room` holds a vector of zeros for each step along the
  // depth.
  bool (*balance_columns)(float* panels, int64_t depth, int64_t columns, Balance, float* room);
  // Gives how many are to be summed plainly.
  int64_t (*balance_rows)(const RowsToBalance&, RowBalance* found);
  void (*multiply)(const FloatProduct&, const PairedProduct&);
};
// Only for AVX-512.
RABBET_ROUTINES(Pairs, pairs)

}  // namespace rabbet::cpu
