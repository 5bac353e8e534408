// Normalizations around the Norm primitive, and one that it does not fit.
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

// (x - mean) / sqrt(variance + epsilon) * scale + shift, over the axes from `axis` on. Without
// `center` the mean is taken as 0. `shift` may be absent.
Value layer_norm(Value x, int64_t axis, double epsilon, bool center, Value scale, Value shift);

// What `layer_norm` works out on the way, in float32. Only training wants it.
struct NormStatistics {
  Value mean, inverse_deviation;
};
NormStatistics norm_statistics(Value x, int64_t axis, double epsilon, bool center);

// The sum of x * x over `before` earlier neighbours on the last axis, itself and `after` later
// ones, as shifted slices that fuse into one Map. Local response normalization divides by a power
// of it.
Value neighbouring_squares(Value x, int64_t before, int64_t after);

}  // namespace rabbet
