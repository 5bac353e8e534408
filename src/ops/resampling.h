// The tables of the Resize primitive. Each format works out its own source coordinates, and a tap
// weighs filter((tap - coordinate) / stretch), divided by the sum over the taps.
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

struct Filter {
  enum class Kind : uint8_t { nearest, linear, cubic } kind = Kind::nearest;
  double cubic_a = -0.75;
  double stretch = 1;            // Above 1 the filter is that much wider, against aliasing.
  bool exclude_outside = false;  // Taps beyond the edge get no weight, instead of the edge's value.
  bool skips_unweighted = false;  // A tap with no weight is not read, so its NaN does not spread.
};

int64_t taps_of(const Filter& filter);
// Output i samples an axis of `extent` elements at coordinates[i]. `nearest` rounds down.
Resampling resampling(int64_t extent, std::span<const double> coordinates, const Filter& filter);

}  // namespace rabbet
