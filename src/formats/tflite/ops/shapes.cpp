// Operators that read a shape, change only the shape, or make a tensor from one.
#include <algorithm>

#include "formats/tflite/operators.h"
#include "ops/axes.h"

namespace rabbet::tflite {
namespace {

Results reshape_to(const Call& call) {
  const bool from_input = call.has(1) && call.stored(1).rank() == 1;
  Extents shape = from_input ? call.integers(1) : Extents(call.option(kReshapeOptions.new_shape));
  // Old converters wrote a scalar's shape as [0].
  if (!from_input && shape == Extents{0}) shape.clear();
  if (!from_input && !call.node.options.are_given()) shape = call.output().type.shape;
  return reshape(call[0], shape);
}

Results squeeze_axes(const Call& call) {
  const Value x = call[0];
  Dims axes = call.option(kSqueezeOptions.axes);
  for (int64_t& axis : axes) {
    axis = normal_axis(axis, x.rank());
    if (x.dim(axis) != 1) fail("axis {} of {} is not 1", axis, text(x.shape()));
  }
  Extents shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axes.empty() ? x.dim(axis) != 1 : !std::ranges::count(axes, axis)) {
      shape.push_back(x.dim(axis));
    }
  }
  return reshape(x, shape);
}

Results expand_dims(const Call& call) { return unsqueeze(call[0], call.scalar(1)); }

Results shape_of(const Call& call) {
  return extents_value(call.builder(), call[0].shape(), call.output().type.dtype);
}

Results rank_of(const Call& call) {
  return full(call.builder(), DType::i32, {}, static_cast<double>(call[0].rank()));
}

Results fill(const Call& call) { return broadcast_to(reshape(call[1], {}), call.integers(0)); }

Results zeros_like(const Call& call) {
  return full(call.builder(), call[0].dtype(), call[0].shape(), 0);
}

Results broadcast_args(const Call& call) {
  return extents_value(call.builder(), broadcast(call.integers(0), call.integers(1)),
                       call[0].dtype());
}

Results range(const Call& call) {
  const Value start = reshape(call[0], {}), delta = reshape(call[2], {});
  const Value distance = reshape(call[1], {}) - start;
  const DType dtype = is_float(start.dtype()) ? start.dtype() : DType::f64;
  // Only the length is needed, so a start that varies makes no new plan.
  for (const Value x : {distance, delta}) call.builder().elements(x);
  const Value steps = map(Opcode::ceil, cast(distance, dtype) / cast(delta, dtype));
  if (need_extents((steps >= 0) & (steps < 0x1p53))[0] == 0)
    fail("the step does not lead from the start to the limit");
  const Extent size =
      is_float(start.dtype()) ? need_extents(steps)[0] : range_length(distance, delta);
  return start + positions(call.builder(), size, 0, 1, start.dtype()) * delta;
}

constexpr Operator kShapesTable[] = {
    {"RESHAPE", 22, reshape_to, &kReshapeOptions, Domain::stored},
    {"SQUEEZE", 43, squeeze_axes, &kSqueezeOptions, Domain::stored},
    {"EXPAND_DIMS", 70, expand_dims, nullptr, Domain::stored},
    {"SHAPE", 77, shape_of, &kShapeOptions, Domain::stored},
    {"RANK", 110, rank_of, nullptr, Domain::stored},
    {"FILL", 94, fill, nullptr, Domain::stored},
    {"ZEROS_LIKE", 93, zeros_like, nullptr, Domain::numbers},
    {"RANGE", 96, range},
    {"BROADCAST_ARGS", 145, broadcast_args},
};

}  // namespace

const Operators kShapes = kShapesTable;

}  // namespace rabbet::tflite
