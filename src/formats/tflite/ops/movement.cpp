// Operators that cut, join, turn, repeat and pad tensors.
#include <algorithm>
#include <cmath>

#include "base/allowance.h"
#include "formats/tflite/operators.h"

namespace rabbet::tflite {
namespace {

Results permute(const Call& call) {
  Dims order = call.integers(1);
  for (int64_t& axis : order) axis = normal_axis(axis, call[0].rank());
  return transpose(call[0], order);
}
Results broadcast_as(const Call& call) { return broadcast_to(call[0], call.integers(1)); }
Results repeat(const Call& call) { return tile(call[0], call.integers(1)); }

// The operands, each in the result's quantization.
std::vector<Value> requantized_parts(const Call& call) {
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

bool masked(const Call& call, Option<int32_t> mask, int64_t entry) {
  return (call.option(mask) >> entry & 1) != 0;
}

// Entry i of a Python-style slice, applied to `axis`.
Value slice_range(const Call& call, int64_t i, Value x, int64_t axis, int64_t step) {
  const auto& options = kStridedSliceOptions;
  if (step == 0) fail("a stride is zero");
  const int64_t extent = x.dim(axis), low = step > 0 ? 0 : -1, high = low + extent;
  step = std::clamp(step, -extent - 1, extent + 1);
  const auto within_axis = [&](int64_t at) {
    return std::clamp(at < 0 ? at + extent : at, low, high);
  };
  const auto given = [&](size_t operand) { return call.integers(operand)[i]; };
  const int64_t first =
      masked(call, options.begin_mask, i) ? (step > 0 ? low : high) : within_axis(given(1));
  const int64_t last = masked(call, options.end_mask, i) ? (step > 0 ? high : low)
                       : call.option(options.offset)     ? within_axis(checked_add(first, given(2)))
                                                         : within_axis(given(2));
  const int64_t size =
      ceil_div(std::max<int64_t>(step > 0 ? last - first : first - last, 0), std::abs(step));
  return slice(x, axis, size > 0 ? first : 0, size, step);
}

Results strided_slice(const Call& call) {
  const auto& options = kStridedSliceOptions;
  Value x = call[0];
  const Dims steps = call.integers(3);
  constexpr int64_t kMostEntries = 31;  // Each has a bit in the masks, which are signed.
  const int64_t entries = std::ssize(steps);
  if (entries > kMostEntries || call[1].shape() != Shape{entries} ||
      call[2].shape() != Shape{entries}) {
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
    {"SLICE", 65, slice_box, nullptr, Domain::stored},
    {"STRIDED_SLICE", 45, strided_slice, &kStridedSliceOptions, Domain::stored},
    {"REVERSE_V2", 105, reverse, nullptr, Domain::stored},
    {"PAD", 34, pad_constant, nullptr, Domain::stored},
    {"PADV2", 60, pad_constant, nullptr, Domain::stored},
    {"MIRROR_PAD", 100, mirror_pad, &kMirrorPadOptions, Domain::stored},
};

}  // namespace

const Operators kMovement = kMovementTable;

}  // namespace rabbet::tflite
