// Joining, exchanging and splitting axes.
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

// `front`, and then `back`.
Extents joined(Extents front, const Extents& back);

// A matrix whose rows are the axes from `axis` on.
Value flattened(Value x, int64_t axis);
// With its last two axes exchanged.
inline Value transposed(Value x) { return move_axis(x, -1, -2); }
// How many steps, which are scalars, stay short of a distance.
Extent range_length(Value distance, Value step);
// Consecutive pieces of those extents, which must cover the axis.
std::vector<Value> split_into(Value x, int64_t axis, const Extents& extents);

}  // namespace rabbet
