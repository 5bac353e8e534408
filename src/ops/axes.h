// Joining, exchanging and splitting axes.
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

// `front`, and then `back`.
Dims joined(Dims front, const Dims& back);

// A matrix whose rows are the axes from `axis` on.
Value flattened(Value x, int64_t axis);
// With its last two axes exchanged.
inline Value transposed(Value x) { return move_axis(x, -1, -2); }
// Consecutive pieces of those extents, which must cover the axis.
std::vector<Value> split_into(Value x, int64_t axis, const Dims& extents);

}  // namespace rabbet
