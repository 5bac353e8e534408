#include "ops/axes.h"

#include "base/allowance.h"
#include "base/error.h"

namespace rabbet {

Extents joined(Extents front, const Extents& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Value flattened(Value x, int64_t axis) {
  return reshape(x, {count(x.shape(), 0, axis), count(x.shape(), axis, x.rank())});
}

Extent range_length(Value distance, Value step) {
  const Extent far = distance.builder().elements(distance)[0];
  const double each = need_reals(step)[0];
  if (!is_float(distance.dtype()) && each != 0) {
    const int64_t stride = need_integers(step)[0];
    if (stride > 0 ? far <= 0 : far >= 0) return 0;
    return (far - (stride > 0 ? 1 : -1)) / stride + 1;
  }
  const Value length = map(Opcode::ceil, cast(distance, DType::f64) / each);
  if (need_extents(length < 0x1p62)[0] == 0 || need_extents(length > -HUGE_VAL)[0] == 0)
    fail("the range has no end: is its step 0?");
  return std::max<Extent>(need_extents(length)[0], 0);
}

std::vector<Value> split_into(Value x, int64_t axis, const Extents& extents) {
  spend_nodes(std::ssize(extents));
  std::vector<Value> parts;
  Extent start = 0;
  for (const Extent extent : extents) {
    if (extent < 0 || extent > x.dim(axis) - start) break;
    parts.push_back(slice(x, axis, start, extent));
    start += extent;
  }
  if (parts.size() != extents.size() || start != x.dim(axis)) {
    fail("axis {} of {} does not split into {}", axis, text(x.type()), text(extents));
  }
  return parts;
}

}  // namespace rabbet
