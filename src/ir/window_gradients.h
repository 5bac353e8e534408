// The gradients of sliding windows in simpler primitives, for `decompose`.
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

// FilterGradient
Value multiply_windows(const FilterGradient& op, Value x, Value dy);
// PoolGradient
Value scatter_to_maxima(const Window& window, Value x, Value dy);

}  // namespace rabbet
