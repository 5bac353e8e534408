// Selections whose size depends on the data. The host finds positions, which ends a segment, and
// the graph gathers by them.
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

// The coordinates of the elements that are not zero, in row-major order, as int64: [count, rank],
// or else [rank, count].
Value nonzero_coordinates(Value x, bool row_for_each);

// All but `values` are int64 vectors.
struct DistinctSlices {
  Value values;          // gather(x, firsts, axis)
  Value firsts, counts;  // For each distinct slice, where it first stands, and how often.
  Value inverse;         // For each slice of x, which of them it is.
};
// The slices along `axis`: in ascending order with NaN last, or else in order of appearance.
DistinctSlices distinct(Value x, int64_t axis, bool sorted);

}  // namespace rabbet
