// Operators that make, cut, join and reshape tensors.
#include <algorithm>
#include <cmath>

#include "base/allowance.h"
#include "formats/tflite/call.h"

namespace rabbet::tflite {
namespace {

Results reshape_to(const Call& call) {
  const bool from_input = call.has(1) && call.stored(1).rank() == 1;
  Dims shape = from_input ? call.integers(1) : call.list("new_shape");
  // Old converters wrote a scalar's shape as [0].
  if (!from_input && shape == Dims{0}) shape.clear();
  if (!from_input && !call.node.options) shape = call.output().type.shape;
  return reshape(call[0], shape);
}

Results squeeze_axes(const Call& call) {
  const Value x = call[0];
  Dims axes = call.list("axes");
  for (int64_t& axis : axes) {
    axis = normal_axis(axis, x.rank());
    if (x.dim(axis) != 1) fail("axis {} of {} is not 1", axis, text(x.shape()));
  }
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axes.empty() ? x.dim(axis) != 1 : !std::ranges::count(axes, axis)) {
      shape.push_back(x.dim(axis));
    }
  }
  return reshape(x, shape);
}

Results expand_dims(const Call& call) { return unsqueeze(call[0], call.scalar(1)); }

Results permute(const Call& call) {
  Dims order = call.integers(1);
  for (int64_t& axis : order) axis = normal_axis(axis, call[0].rank());
  return transpose(call[0], order);
}

Results shape_of(const Call& call) {
  return integers(call.builder(), call[0].shape(), call.output().type.dtype);
}

Results rank_of(const Call& call) {
  return full(call.builder(), DType::i32, {}, static_cast<double>(call[0].rank()));
}

Results fill(const Call& call) { return broadcast_to(reshape(call[1], {}), call.integers(0)); }
Results broadcast_as(const Call& call) { return broadcast_to(call[0], call.integers(1)); }
Results repeat(const Call& call) { return tile(call[0], call.integers(1)); }

Results zeros_like(const Call& call) {
  return full(call.builder(), call[0].dtype(), call[0].shape(), 0);
}

Results broadcast_args(const Call& call) {
  return integers(call.builder(), broadcast(call.integers(0), call.integers(1)), call[0].dtype());
}

Results range(const Call& call) {
  const Value start = reshape(call[0], {}), delta = reshape(call[2], {});
  const Value distance = reshape(call[1], {}) - start;
  const DType dtype = is_float(start.dtype()) ? start.dtype() : DType::f64;
  // Only the length is needed, so a start that varies makes no new plan.
  const double size = need_reals(map(Opcode::ceil, cast(distance, dtype) / cast(delta, dtype)))[0];
  if (!(size >= 0 && size < 0x1p53)) fail("the step does not lead from the start to the limit");
  return start + positions(call.builder(), static_cast<int64_t>(size), 0, 1, start.dtype()) * delta;
}

// The operands, each in the result's quantization.
std::vector<Value> parts(const Call& call) {
  const TensorDef& result = call.output();
  std::vector<Value> values;
  for (size_t i = 0; i < call.operands.size(); ++i) {
    const TensorDef& part = call.input(i);
    const bool differs =
        part.is_quantized() && result.is_quantized() &&
        (part.scale.key() != result.scale.key() || part.zero.key() != result.zero.key());
    values.push_back(differs ? store(result, call.operand(i).real()) : call[i]);
  }
  return values;
}

Results concatenation(const Call& call) {
  const Value y = concat(parts(call), call.integer("axis"));
  return call.choice("activation") == 0 ? y : call.activated(operand_of(call.output(), y).real());
}

Results pack(const Call& call) { return stack(parts(call), call.integer("axis")); }

Results unpack(const Call& call) {
  const int64_t axis = call.integer("axis"), extent = call[0].dim(axis);
  if (extent != std::ssize(call.node.outputs)) {
    fail("it lists {} outputs for an extent of {}", call.node.outputs.size(), extent);
  }
  Results pieces;
  for (int64_t i = 0; i < extent; ++i) pieces.push_back(pick(call[0], axis, i));
  return pieces;
}

// One size may be -1, for what the others leave.
Results cut(Value x, int64_t axis, const Dims& sizes) {
  spend_nodes(std::ssize(sizes));
  int64_t rest = x.dim(axis), start = 0;
  for (const int64_t size : sizes) rest = checked_add(rest, -std::max<int64_t>(size, 0));
  Results pieces;
  for (const int64_t size : sizes) {
    pieces.push_back(slice(x, axis, start, size == -1 ? rest : size));
    start += pieces.back().dim(axis);
  }
  if (start != x.dim(axis)) fail("the sizes {} do not add up to {}", text(sizes), x.dim(axis));
  return pieces;
}

Results split(const Call& call) {
  const int64_t axis = call.scalar(0), pieces = std::max<int64_t>(std::ssize(call.node.outputs), 1);
  return cut(call[1], axis, Dims(pieces, call[1].dim(axis) / pieces));
}

Results split_v(const Call& call) { return cut(call[0], call.scalar(2), call.integers(1)); }

// A start that only a run can give becomes a gather, so that one plan serves every start.
Value slice_from(Value x, int64_t axis, Value start, int64_t extent) {
  if (start.constant()) return slice(x, axis, need_integers(start)[0], extent);
  if (extent == x.dim(axis)) return x;
  return gather(x, start + positions(x.builder(), extent, 0, 1, start.dtype()), axis);
}

Results slice_box(const Call& call) {
  Value x = call[0];
  const Dims sizes = call.integers(2);
  if (std::ssize(sizes) != x.rank())
    fail("the size {} does not fit {}", text(sizes), text(x.shape()));
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Value start = reshape(pick(call[1], 0, axis), {});
    if (sizes[axis] != -1) {
      x = slice_from(x, axis, start, sizes[axis]);
    } else {
      const int64_t first = call.integers(1)[axis];
      x = slice(x, axis, first, checked_add(x.dim(axis), checked_mul(first, -1)));
    }
  }
  return x;
}

bool masked(const Call& call, std::string_view mask, int64_t entry) {
  return (call.integer(mask) >> entry & 1) != 0;
}

// Entry i of a Python-style slice, applied to `axis`.
Value slice_range(const Call& call, int64_t i, Value x, int64_t axis, int64_t step) {
  if (step == 0) fail("a stride is zero");
  const int64_t extent = x.dim(axis), low = step > 0 ? 0 : -1, high = low + extent;
  step = std::clamp(step, -extent - 1, extent + 1);
  const auto within_axis = [&](int64_t at) {
    return std::clamp(at < 0 ? at + extent : at, low, high);
  };
  const auto given = [&](size_t operand) { return call.integers(operand)[i]; };
  const int64_t first =
      masked(call, "begin_mask", i) ? (step > 0 ? low : high) : within_axis(given(1));
  const int64_t last = masked(call, "end_mask", i) ? (step > 0 ? high : low)
                       : call.flag("offset")       ? within_axis(checked_add(first, given(2)))
                                                   : within_axis(given(2));
  const int64_t size =
      ceil_div(std::max<int64_t>(step > 0 ? last - first : first - last, 0), std::abs(step));
  return slice(x, axis, size > 0 ? first : 0, size, step);
}

Results strided_slice(const Call& call) {
  Value x = call[0];
  const Dims steps = call.integers(3);
  const int64_t entries = std::ssize(steps);
  if (entries > 31 || call[1].shape() != Shape{entries} || call[2].shape() != Shape{entries}) {
    fail("begin, end and strides must be vectors of one length, at most 31");
  }
  int64_t axis = 0;
  for (int64_t i = 0; i < entries; ++i) {
    if (masked(call, "ellipsis_mask", i)) {
      axis = x.rank();
      for (int64_t later = i + 1; later < entries; ++later)
        axis -= !masked(call, "new_axis_mask", later);
    } else if (masked(call, "new_axis_mask", i)) {
      x = unsqueeze(x, axis++);
    } else if (masked(call, "shrink_axis_mask", i)) {
      x = masked(call, "begin_mask", i) ? pick(x, axis, 0)
          : call[1].constant() ? pick(x, axis, normal_axis(call.integers(1)[i], x.dim(axis)))
                               : gather(x, pick(call[1], 0, i), axis);
    } else {
      x = slice_range(call, i, x, axis++, steps[i]);
    }
  }
  return x;
}

Results reverse(const Call& call) {
  Value x = call[0];
  spend_nodes(call[1].size());
  for (const int64_t axis : call.integers(1)) {
    if (x.dim(axis) > 1) x = slice(x, axis, x.dim(axis) - 1, x.dim(axis), -1);
  }
  return x;
}

Value padded_by(const Call& call, PadMode mode, Value fill = {}) {
  const Dims amounts = call.integers(1);
  if (std::ssize(amounts) != 2 * call[0].rank()) {
    fail("the paddings {} do not fit {}", text(amounts), text(call[0].shape()));
  }
  Dims before, after;
  for (size_t i = 0; i < amounts.size(); ++i) (i % 2 ? after : before).push_back(amounts[i]);
  return pad(call[0], before, after, mode, fill);
}

Results pad_constant(const Call& call) {
  return padded_by(call, PadMode::constant,
                   call.has(2) ? reshape(call[2], {}) : call.operand(0).zero);
}

Results mirror_pad(const Call& call) {
  const int mode = call.choice("mode");
  if (mode > 1) refuse("the mode {} is not understood", mode);
  return padded_by(call, mode == 0 ? PadMode::reflect : PadMode::symmetric);
}

using enum Domain;
constexpr Operator kShapeTable[] = {
    {"RESHAPE", reshape_to, {17, "new_shape"}, stored},
    {"SQUEEZE", squeeze_axes, {30, "axes"}, stored},
    {"EXPAND_DIMS", expand_dims, {}, stored},
    {"TRANSPOSE", permute, {}, stored},
    {"SHAPE", shape_of, {55, "out_type"}, stored},
    {"RANK", rank_of, {}, stored},
    {"FILL", fill, {}, stored},
    {"ZEROS_LIKE", zeros_like, {}, numbers},
    {"RANGE", range},
    {"BROADCAST_TO", broadcast_as, {}, stored},
    {"BROADCAST_ARGS", broadcast_args},
    {"TILE", repeat, {}, stored},
    {"CONCATENATION", concatenation, {10, "axis activation"}, stored},
    {"PACK", pack, {59, "values_count axis"}, stored},
    {"UNPACK", unpack, {64, "num axis"}, stored},
    {"SPLIT", split, {35, "num_splits"}, stored},
    {"SPLIT_V", split_v, {79, "num_splits"}, stored},
    {"SLICE", slice_box, {}, stored},
    {"STRIDED_SLICE",
     strided_slice,
     {32, "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask offset"},
     stored},
    {"REVERSE_V2", reverse, {}, stored},
    {"PAD", pad_constant, {}, stored},
    {"PADV2", pad_constant, {}, stored},
    {"MIRROR_PAD", mirror_pad, {77, "mode"}, stored},
};

}  // namespace

Operators shape_operators() { return kShapeTable; }

}  // namespace rabbet::tflite
