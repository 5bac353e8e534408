#include "ops/norms.h"

#include <algorithm>

#include "base/allowance.h"
#include "ops/arithmetic.h"

namespace rabbet {

Value layer_norm(Value x, int64_t axis, double epsilon, bool center, Value scale, Value shift) {
  const Value y = norm(x, axes_between(normal_axis(axis, x.rank()), x.rank()), epsilon, center);
  return plus(cast(y, scale.dtype()) * scale, shift);
}

NormStatistics norm_statistics(Value x, int64_t axis, double epsilon, bool center) {
  const Dims axes = axes_between(normal_axis(axis, x.rank()), x.rank());
  const Value wide = cast(x, DType::f32), average = mean(wide, axes);
  const Value deviation = center ? wide - average : wide;
  return {average, 1 / sqrt(mean(deviation * deviation, axes) + epsilon)};
}

Value neighbouring_squares(Value x, int64_t before, int64_t after) {
  constexpr int64_t kNodesPerNeighbour = 2;  // A slice and a sum.
  const int64_t channels = x.dim(-1);
  Dims front(x.rank()), back(x.rank());
  front.back() = std::min(before, channels);
  back.back() = std::min(after, channels);
  const int64_t neighbours = front.back() + back.back();
  const Value squares = pad(x * x, front, back);
  spend_nodes(neighbours, kNodesPerNeighbour);
  Value total;
  for (int64_t start = 0; start <= neighbours; ++start) {
    total = plus(slice(squares, -1, start, channels), total);
  }
  return total;
}

}  // namespace rabbet
