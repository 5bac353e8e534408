#include "ops/ranges.h"

#include <algorithm>

#include "base/error.h"
#include "ops/arithmetic.h"
#include "ops/liveness.h"

namespace rabbet {
namespace {

// No axis is longer, and a double holds it exactly.
constexpr int64_t kLongestStep = int64_t{1} << 52;

}  // namespace

Value entry_of(Value list, int64_t i) {
  while (const Node* node = list.producer()) {
    if (!node->as<Reshape>() && !(node->as<Concat>() && list.rank() == 1)) break;
    for (const ValueId& id : node->inputs) {
      list = Value(list.builder(), id);
      if (i < list.size() || &id == &node->inputs.back()) break;
      i -= list.size();
    }
  }
  return cast(pick(reshape(list, {-1}), 0, i), DType::i64);
}

Value extent_of(Value x, int64_t axis) { return integer_scalar(x.builder(), x.dim(axis)); }

Value bound_within(Value bound, Value extent, Term low, Term high) {
  return clamp(where(bound < 0, bound + extent, bound), low, high);
}

AxisRange range_between(int64_t axis, Value first, Value last, int64_t step) {
  if (step == 0) fail("the step on axis {} is 0", axis);
  step = std::clamp(step, -kLongestStep, kLongestStep);
  const Value distance = maximum(step > 0 ? last - first : first - last, 0);
  const auto stride = static_cast<double>(std::abs(step));
  return {axis, first, stride == 1 ? distance : (distance + (stride - 1)) / stride, step};
}

Value slice_ranges(Value x, std::span<const AxisRange> ranges) {
  const Liveness firsts(x.builder(), [&](const Dims& /*slots*/, std::vector<Value>& live) {
    for (const AxisRange& range : ranges) live.push_back(range.first);
  });
  std::vector<Value> unknown;
  std::vector<bool> asked;
  for (const AxisRange& range : ranges) {
    asked.push_back(!range.extent.is_known());
    if (asked.back()) unknown.push_back(range.extent);
  }
  // One question ends one segment.
  const Extents answers = unknown.empty() ? Extents() : need_extents(stack(unknown, 0));
  auto answer = answers.begin();
  for (size_t i = 0; i < ranges.size(); ++i) {
    const auto& [axis, first, size, step] = ranges[i];
    const Extent extent = asked[i] ? *answer++ : need_extents(size)[0];
    if (extent < 0 || extent > x.dim(axis))
      fail("cannot take {} elements of axis {} of {}", extent, axis, text(x.type()));
    if (extent == 0) {
      x = slice(x, axis, 0, 0);
    } else if (first.constant()) {
      x = slice(x, axis, need_integers(first)[0], extent, step);
    } else if (extent == 1) {
      x = gather(x, reshape(first, {1}), axis);
    } else if (extent != x.dim(axis) || step != 1) {
      x = gather(x, first + scaled(positions(x.builder(), extent), static_cast<double>(step)),
                 axis);
    }
  }
  return x;
}

}  // namespace rabbet
