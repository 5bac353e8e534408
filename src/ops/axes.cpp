#include "ops/axes.h"

#include "base/allowance.h"
#include "base/error.h"

namespace rabbet {

Dims joined(Dims front, const Dims& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Value flattened(Value x, int64_t axis) {
  return reshape(x, {count(x.shape(), 0, axis), count(x.shape(), axis, x.rank())});
}

std::vector<Value> split_into(Value x, int64_t axis, const Dims& extents) {
  spend_nodes(std::ssize(extents));
  std::vector<Value> parts;
  int64_t start = 0;
  for (const int64_t extent : extents) {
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
