// Operators that read a shape, change only the shape, or make a tensor from one.
#include <algorithm>
#include <cmath>

#include "formats/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checks.h"

namespace rabbet::onnx {
namespace {

// The parser turns a Constant with one result into an initializer.
Results misplaced_constant(const Call&) { fail("it must have one output"); }

Results identity(const Call& call) { return call.any(0); }

Results shape_of(const Call& call) {
  const Value x = call[0];
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank());
  };
  const int64_t start = bound(call.integer("start", 0)), end = bound(call.integer("end", x.rank()));
  return extents_value(call.builder, x.shape().part(start, std::max(end, start)));
}

Results element_count(const Call& call) { return integer_scalar(call.builder, call[0].size()); }

Results reshape_to(const Call& call) {
  const Value x = call[0];
  Extents shape = call.opset < 5 ? Extents(call.integers("shape")) : need_extents(call[1]);
  if (!call.flag("allowzero")) {
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] == 0) shape[axis] = x.dim(axis);
    }
  }
  return reshape(x, std::move(shape));
}

Results flatten(const Call& call) {
  const Value x = call[0];
  int64_t axis = call.integer("axis", 1);
  if (axis != x.rank()) axis = normal_axis(axis, x.rank());
  return flattened(x, axis);
}

Results squeeze_axes(const Call& call) {
  const Value x = call[0];
  const Dims axes = call.integers("axes", 1);
  Extents shape = x.shape();
  for (const int64_t axis : axes) {
    if (x.dim(axis) != 1) fail("axis {} of {} does not have extent 1", axis, text(x.type()));
    shape[normal_axis(axis, x.rank())] = -1;
  }
  std::erase_if(shape, [&](Extent extent) { return extent == (axes.empty() ? 1 : -1); });
  return reshape(x, std::move(shape));
}

Results unsqueeze_axes(const Call& call) {
  const Value x = call[0];
  const Dims axes = call.integers("axes", 1);
  Extents shape(x.rank() + axes.size(), -1);
  for (const int64_t axis : axes) {
    Extent& extent = shape[normal_axis(axis, std::ssize(shape))];
    if (extent == 1) fail("'axes' names axis {} twice", axis);
    extent = 1;
  }
  auto next = x.shape().begin();
  for (Extent& extent : shape) {
    if (extent < 0) extent = *next++;
  }
  return reshape(x, std::move(shape));
}

Results constant_of_shape(const Call& call) {
  const Extents shape = need_extents(call[0]);
  const Value fill = call.tensor("value");
  return fill ? broadcast_to(reshape(fill, {}), shape) : full(call.builder, DType::f32, shape, 0);
}

Results eye_like(const Call& call) {
  const Value x = call[0];
  expect_rank(x, 2, "the operand");
  const Value diagonal =
      positions(call.builder, x.dim(1), 1, 2) - positions(call.builder, x.dim(0), 0, 2);
  return cast(equal(diagonal, call.integer("k", 0)), call.dtype("dtype", x.dtype()));
}

// The start is not needed now, so a range that starts elsewhere in each run keeps its plan.
Results range(const Call& call) {
  const DType dtype = call[0].dtype(), wide = is_float(dtype) ? working_type(dtype) : DType::i64;
  const auto input = [&](size_t i) { return cast(reshape(call[i], {}), wide); };
  const Value start = input(0), step = input(2);
  const Value distance = input(1) - start;

  // Integers that wrap on the way still end up right.
  const DType working = is_float(dtype) ? wide : dtype;
  const Value steps = positions(call.builder, range_length(distance, step), 0, 1, working);
  if (step.constant() && start.constant() && need_reals(step)[0] == 1 && need_reals(start)[0] == 0)
    return cast(steps, dtype);
  return cast(steps * cast(step, working) + cast(start, working), dtype);
}

constexpr Operator kShapesTable[] = {
    {"Constant", misplaced_constant, 0,
     "sparse_value value value_float value_floats value_int value_ints value_string value_strings"},
    {"ConstantOfShape", constant_of_shape, 1, "value"},
    {"EyeLike", eye_like, 1, "dtype k"},
    {"Flatten", flatten, 1, "axis"},
    {"Identity", identity, 1},
    {"Range", range, 3, "stash_type"},
    {"Reshape", reshape_to, 2, "allowzero shape"},
    {"Shape", shape_of, 1, "end start"},
    {"Size", element_count, 1},
    {"Squeeze", squeeze_axes, 2, "axes"},
    {"Unsqueeze", unsqueeze_axes, 2, "axes"},
};

}  // namespace

const Operators kShapes = kShapesTable;

}  // namespace rabbet::onnx
