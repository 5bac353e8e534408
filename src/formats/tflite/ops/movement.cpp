// Operators that cut, join, turn, repeat and pad tensors.
#include "formats/tflite/ops/movement.h"

#include <algorithm>
#include <cmath>

#include "base/allowance.h"
#include "formats/tflite/operators.h"
#include "ops/arithmetic.h"

namespace rabbet::tflite {
namespace {

Results permute(const Call& call) {
  Dims order = call.integers(1);
  for (int64_t& axis : order) axis = normal_axis(axis, call[0].rank());
  return transpose(call[0], order);
}
Results broadcast_as(const Call& call) { return broadcast_to(call[0], call.integers(1)); }
Results repeat(const Call& call) { return tile(call[0], call.integers(1)); }

std::vector<Value> requantized_parts(const Call& call) {
  std::vector<Value> values(call.operands.size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = requantized_part(call, i);
  return values;
}

Results concatenation(const Call& call) {
  const Value y = concat(requantized_parts(call), call.option(kConcatenationOptions.axis));
  const FusedActivation activation = call.option(kConcatenationOptions.activation);
  if (activation == FusedActivation::none) return y;
  return activate(operand_of(call.output(), y).real(), activation);
}

Results pack(const Call& call) {
  return stack(requantized_parts(call), call.option(kPackOptions.axis));
}

Results unpack(const Call& call) {
  const int64_t axis = call.option(kUnpackOptions.axis), extent = call[0].dim(axis);
  if (extent != std::ssize(call.node.outputs)) {
    fail("it lists {} outputs for an extent of {}", call.node.outputs.size(), extent);
  }
  Results pieces;
  for (int64_t i = 0; i < extent; ++i) pieces.push_back(pick(call[0], axis, i));
  return pieces;
}

// One size may be -1, for what the others leave.
Results cut(Value x, int64_t axis, const Extents& sizes) {
  spend_nodes(std::ssize(sizes));
  Extent rest = x.dim(axis), start = 0;
  for (const Extent size : sizes) rest = checked_add(rest, -std::max<Extent>(size, 0));
  Results pieces;
  for (const Extent size : sizes) {
    pieces.push_back(slice(x, axis, start, size == -1 ? rest : size));
    start += pieces.back().dim(axis);
  }
  if (start != x.dim(axis)) fail("the sizes {} do not add up to {}", text(sizes), x.dim(axis));
  return pieces;
}

Results split(const Call& call) {
  const int64_t axis = call.scalar(0), pieces = std::max<int64_t>(std::ssize(call.node.outputs), 1);
  return cut(call[1], axis, Extents(pieces, call[1].dim(axis) / pieces));
}

Results split_v(const Call& call) { return cut(call[0], call.scalar(2), call.integers(1)); }

bool has_known_bounds(const Call& call) { return call[1].is_known() && call[2].is_known(); }

// A size of -1 stands for the rest of the axis.
PendingSlice box_of(const Call& call) {
  Value x = call[0];
  if (call[1].size() != x.rank() || call[2].size() != x.rank())
    fail("begin and size must have an entry for each axis of {}", text(x.shape()));
  if (has_known_bounds(call)) {
    const Extents firsts = call.integers(1), sizes = call.integers(2);
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      const Extent first = firsts[axis], size = sizes[axis];
      x = slice(x, axis, first,
                size != -1 ? size : checked_add(x.dim(axis), checked_mul(first, -1)));
    }
    return {x};
  }
  std::vector<AxisRange> ranges;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Value n = extent_of(x, axis), first = entry_of(call[1], axis);
    Value size = entry_of(call[2], axis);
    if (!size.constant() || need_integers(size)[0] == -1)
      size = where(equal(size, -1), n - first, size);
    // A negative start must fail, where Gather would count from the end.
    ranges.push_back({axis, where(first < 0, n, first), size});
  }
  return {x, ranges};
}

bool masked(const Call& call, Option<int32_t> mask, int64_t entry) {
  return (call.option(mask) >> entry & 1) != 0;
}

// Entry i of a Python-style slice, applied to `axis`.
Value slice_range(const Call& call, int64_t i, Value x, int64_t axis, int64_t step) {
  const auto& options = kStridedSliceOptions;
  if (step == 0) fail("a stride is zero");
  const Extent extent = x.dim(axis), low = step > 0 ? 0 : -1, high = low + extent;
  step = std::clamp<int64_t>(step, -INT32_MAX, INT32_MAX);
  const auto within_axis = [&](Extent at) {
    return std::clamp(at < 0 ? at + extent : at, low, high);
  };
  const auto given = [&](size_t operand) { return call.integers(operand)[i]; };
  const Extent first =
      masked(call, options.begin_mask, i) ? (step > 0 ? low : high) : within_axis(given(1));
  const Extent last = masked(call, options.end_mask, i) ? (step > 0 ? high : low)
                      : call.option(options.offset)     ? within_axis(checked_add(first, given(2)))
                                                        : within_axis(given(2));
  const Extent size =
      ceil_div(std::max<Extent>(step > 0 ? last - first : first - last, 0), std::abs(step));
  return slice(x, axis, size > 0 ? first : Extent(0), size, step);
}

// The same, where the bounds are data.
AxisRange range_by_data(const Call& call, int64_t i, Value x, int64_t axis, int64_t step) {
  const auto& options = kStridedSliceOptions;
  const Value n = extent_of(x, axis), low = literal(n, step > 0 ? 0 : -1), high = low + n;
  const Value first = masked(call, options.begin_mask, i)
                          ? (step > 0 ? low : high)
                          : bound_within(entry_of(call[1], i), n, low, high);
  if (masked(call, options.end_mask, i))
    return range_between(axis, first, step > 0 ? high : low, step);
  const Value end = plus(entry_of(call[2], i), call.option(options.offset) ? first : Value());
  return range_between(axis, first, bound_within(end, n, low, high), step);
}

PendingSlice strided_box_of(const Call& call) {
  const auto& options = kStridedSliceOptions;
  Value x = call[0];
  std::vector<AxisRange> ranges;
  const Dims steps = call.integers(3);
  constexpr int64_t kMostEntries = 31;  // Each has a bit in the masks, which are signed.
  const int64_t entries = std::ssize(steps);
  if (entries > kMostEntries || call[1].shape() != Extents{entries} ||
      call[2].shape() != Extents{entries}) {
    fail("begin, end and strides must be vectors of one length, at most {}", kMostEntries);
  }
  int64_t axis = 0;
  for (int64_t i = 0; i < entries; ++i) {
    if (masked(call, options.ellipsis_mask, i)) {
      axis = x.rank();
      for (int64_t later = i + 1; later < entries; ++later)
        axis -= !masked(call, options.new_axis_mask, later);
    } else if (masked(call, options.new_axis_mask, i)) {
      x = unsqueeze(x, axis++);
    } else if (masked(call, options.shrink_axis_mask, i)) {
      x = masked(call, options.begin_mask, i) ? pick(x, axis, 0)
          : call[1].constant()                ? pick(x, axis, call.integers(1)[i])
                                              : gather(x, entry_of(call[1], i), axis);
    } else if (has_known_bounds(call)) {
      x = slice_range(call, i, x, axis++, steps[i]);
    } else {
      ranges.push_back(range_by_data(call, i, x, axis++, steps[i]));
    }
  }
  return {x, ranges};
}

Results take_slice(const Call& call) { return pending_slice(call).taken(); }

Results reverse(const Call& call) {
  Value x = call[0];
  spend_nodes(call[1].size());
  for (const int64_t axis : call.integers(1)) {
    if (x.dim(axis) > 1) x = slice(x, axis, x.dim(axis) - 1, x.dim(axis), -1);
  }
  return x;
}

Value padded_by(const Call& call, PadMode mode, Value fill = {}) {
  const Extents amounts = call.integers(1);
  if (std::ssize(amounts) != 2 * call[0].rank()) {
    fail("the paddings {} do not fit {}", text(amounts), text(call[0].shape()));
  }
  Extents before, after;
  for (size_t i = 0; i < amounts.size(); i += 2) {
    before.push_back(amounts[i]);
    after.push_back(amounts[i + 1]);
  }
  return pad(call[0], before, after, mode, fill);
}

Results pad_constant(const Call& call) {
  return padded_by(call, PadMode::constant,
                   call.has(2) ? reshape(call[2], {}) : call.operand(0).zero);
}

Results mirror_pad(const Call& call) {
  const MirrorPadMode mode = call.option(kMirrorPadOptions.mode);
  if (mode == MirrorPadMode::reflect) return padded_by(call, PadMode::reflect);
  if (mode == MirrorPadMode::symmetric) return padded_by(call, PadMode::symmetric);
  refuse("the mode {} is not understood", static_cast<int>(mode));
}

constexpr Operator kMovementTable[] = {
    {"TRANSPOSE", 39, permute, nullptr, Domain::stored},
    {"BROADCAST_TO", 130, broadcast_as, nullptr, Domain::stored},
    {"TILE", 69, repeat, nullptr, Domain::stored},
    {"CONCATENATION", 2, concatenation, &kConcatenationOptions, Domain::stored},
    {"PACK", 83, pack, &kPackOptions, Domain::stored},
    {"UNPACK", 88, unpack, &kUnpackOptions, Domain::stored},
    {"SPLIT", 49, split, &kSplitOptions, Domain::stored},
    {"SPLIT_V", 102, split_v, &kSplitVOptions, Domain::stored},
    {"SLICE", 65, take_slice, nullptr, Domain::stored},
    {"STRIDED_SLICE", 45, take_slice, &kStridedSliceOptions, Domain::stored},
    {"REVERSE_V2", 105, reverse, nullptr, Domain::stored},
    {"PAD", 34, pad_constant, nullptr, Domain::stored},
    {"PADV2", 60, pad_constant, nullptr, Domain::stored},
    {"MIRROR_PAD", 100, mirror_pad, &kMirrorPadOptions, Domain::stored},
};

}  // namespace

const Operators kMovement = kMovementTable;

bool is_slice(const NodeDef& node) { return node.op != nullptr && node.op->lower == take_slice; }

PendingSlice pending_slice(const Call& call) {
  return call.node.op->options == &kStridedSliceOptions ? strided_box_of(call) : box_of(call);
}

bool needs_requantizing(const TensorDef& from, const TensorDef& to) {
  return from.is_quantized() && to.is_quantized() &&
         (from.scale.key() != to.scale.key() || from.zero.key() != to.zero.key());
}

Value requantized_part(const Call& call, size_t i) {
  if (!needs_requantizing(call.input(i), call.output())) return call[i];
  return store(call.output(), call.operand(i).real());
}

}  // namespace rabbet::tflite
