// Slices whose bounds only a run can give. Where a slice starts stays data, so that one plan serves
// every start; only its extent is needed.
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

// `extent` elements from `first` on; both are int64 scalars.
struct AxisRange {
  int64_t axis;
  Value first, extent;
  int64_t step = 1;
};

// Entry `i` of a list, as an int64 scalar. It is a constant if it was one before the list was
// joined.
Value entry_of(Value list, int64_t i);
// The extent of an axis, as an int64 scalar.
Value extent_of(Value x, int64_t axis);
// Python's rule: a negative bound counts from the end, and any is moved to within `low` and `high`.
Value bound_within(Value bound, Value extent, Term low, Term high);
// From `first` up to, not including, `last`.
AxisRange range_between(int64_t axis, Value first, Value last, int64_t step);

// An element that does not exist fails the run.
Value slice_ranges(Value x, std::span<const AxisRange> ranges);

}  // namespace rabbet
