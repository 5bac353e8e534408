// The determinant, as the product of the pivots of Gaussian elimination in float64 on the host.
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

// x[...,n,n] -> [...]
Value determinant(Value x);

}  // namespace rabbet
