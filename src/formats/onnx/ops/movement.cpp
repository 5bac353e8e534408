// Operators that move elements to places that are known before the run.
#include "formats/onnx/ops/movement.h"

#include <algorithm>

#include "base/allowance.h"
#include "formats/onnx/operators.h"
#include "ops/axes.h"
#include "ops/checks.h"

namespace rabbet::onnx {
namespace {

Results transpose_axes(const Call& call) {
  const Value x = call[0];
  if (call.has("perm")) return transpose(x, call.integers("perm"));
  Dims order = iota(x.rank());
  std::reverse(order.begin(), order.end());
  return transpose(x, order);
}

Results concatenate(const Call& call) {
  Values parts = call.tensors();
  const int64_t axis = call.opset < 4 ? call.integer("axis", 1) : call.integer("axis");
  // PyTorch starts a growing cache with a tensor of shape [0], whatever the rank of the rest.
  const auto shapeless = [](Value part) { return part.shape() == Extents{0}; };
  if (!std::all_of(parts.begin(), parts.end(), shapeless)) std::erase_if(parts, shapeless);
  return concat(parts, axis);
}

Results split(const Call& call) {
  const Value x = call[0];
  const int64_t axis = call.integer("axis", 0);
  const Extent total = x.dim(axis);
  const int64_t parts = std::ssize(call.node.outputs);
  expect_size(call.integer("num_outputs", parts), parts, "num_outputs");
  Extents extents = call.integers("split", 1);
  if (extents.empty()) {
    if (call.opset < 18 && total % parts != 0)
      fail("{} does not split into {} equal parts", total, parts);
    extents.assign(parts, ceil_div(total, parts));
    extents.back() = total - extents[0] * (parts - 1);
  }
  expect_size(extents.size(), parts, "split");
  return split_into(x, axis, extents);
}

// Python's rule, where bounds may lie anywhere.
Value slice_between(Value x, int64_t axis, Extent start, Extent end, int64_t step) {
  const Extent n = x.dim(axis);
  if (step == 0) fail("the step on axis {} is 0", axis);
  if (n == 0) return x;
  step = std::clamp<int64_t>(step, -INT32_MAX, INT32_MAX);
  if (start < 0) start += n;
  if (end < 0) end += n;
  start = std::clamp<Extent>(start, 0, step > 0 ? n : n - 1);
  end = step > 0 ? std::clamp<Extent>(end, 0, n) : std::clamp<Extent>(end, -1, n - 1);
  const Extent distance = step > 0 ? end - start : start - end;
  if (distance <= 0) return slice(x, axis, 0, 0);
  return slice(x, axis, start, ceil_div(distance, std::abs(step)), step);
}

Results slice_axes(const Call& call) {
  if (const auto ranges = ranges_by_data(call)) return slice_ranges(call[0], *ranges);
  const Extents starts = call.integers("starts", 1), ends = call.integers("ends", 2);
  Dims axes = call.integers("axes", 3), steps = call.integers("steps", 4);
  check_rank(starts.size());
  if (axes.empty()) axes = iota(std::ssize(starts));
  if (steps.empty()) steps.assign(starts.size(), 1);
  expect_size(ends.size(), starts.size(), "ends");
  expect_size(axes.size(), starts.size(), "axes");
  expect_size(steps.size(), starts.size(), "steps");
  Value x = call[0];
  for (size_t i = 0; i < starts.size(); ++i) {
    x = slice_between(x, axes[i], starts[i], ends[i], steps[i]);
  }
  return x;
}

Results expand(const Call& call) {
  return broadcast_to(call[0], broadcast(call[0].shape(), need_extents(call[1])));
}

Results tile_axes(const Call& call) {
  const Value x = call[0];
  Extents repeats = need_extents(call[1]);
  if (call.opset < 6) {
    repeats.assign(x.rank(), 1);
    repeats[normal_axis(call.need_integer(2), x.rank())] = call.need_integer(1);
  }
  expect_size(repeats.size(), x.rank(), "repeats");
  return tile(x, repeats);
}

Results pad_axes(const Call& call) {
  const PadMode mode = call.choice<PadMode>("mode", {{"constant", PadMode::constant},
                                                     {"reflect", PadMode::reflect},
                                                     {"edge", PadMode::edge},
                                                     {"wrap", PadMode::wrap}});
  const Value x = call[0];
  const Extents amounts = call.integers(call.opset < 2 ? "paddings" : "pads", 1);
  const Dims axes = call.optional(3) ? need_integers(call[3]) : iota(x.rank());
  expect_size(amounts.size(), 2 * axes.size(), "pads");
  Extents before(x.rank()), after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    before[normal_axis(axes[i], x.rank())] = amounts[i];
    after[normal_axis(axes[i], x.rank())] = amounts[i + axes.size()];
  }
  const Value given = call.optional(2);
  const Value fill =
      given && given.size() > 0 ? reshape(given, {}) : literal(x, call.real("value", 0));
  return pad(x, before, after, mode, fill);
}

Results center_crop_pad(const Call& call) {
  const Value x = call[0];
  const Extents extents = need_extents(call[1]);
  const Dims axes = call.has("axes") ? call.integers("axes") : iota(x.rank());
  expect_size(extents.size(), axes.size(), "shape");
  Extents before(x.rank()), after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = normal_axis(axes[i], x.rank());
    const Extent growth = checked_add(extents[i], -x.dim(axis));
    before[axis] = growth / 2;
    after[axis] = growth - growth / 2;
  }
  return pad(x, before, after);
}

// These two work channels-last, so that between convolutions only the blocks move.
Results depth_to_space(const Call& call) {
  const Value x = channels_last(call[0]);
  expect_rank(x, 4, "the operand");
  const int64_t b = positive(call.integer("blocksize"), "blocksize");
  const Extent n = x.dim(0), h = x.dim(1), w = x.dim(2), c = x.dim(3) / b / b;
  const Value blocks = call.choice("mode", {"DCR", "CRD"}) == "CRD"
                           ? transpose(reshape(x, {n, h, w, c, b, b}), {0, 1, 4, 2, 5, 3})
                           : transpose(reshape(x, {n, h, w, b, b, c}), {0, 1, 3, 2, 4, 5});
  return channels_first(reshape(blocks, {n, h * b, w * b, c}));
}

Results space_to_depth(const Call& call) {
  const Value x = channels_last(call[0]);
  expect_rank(x, 4, "the operand");
  const int64_t b = positive(call.integer("blocksize"), "blocksize");
  const Extent n = x.dim(0), h = x.dim(1) / b, w = x.dim(2) / b, c = x.dim(3);
  const Dims order = call.choice("mode", {"DCR", "CRD"}) == "CRD" ? Dims{0, 1, 3, 5, 2, 4}
                                                                  : Dims{0, 1, 3, 2, 4, 5};
  const Value blocks = transpose(reshape(x, {n, h, b, w, b, c}), order);
  return channels_first(reshape(blocks, {n, h, w, c * b * b}));
}

constexpr Operator kMovementTable[] = {
    {"CenterCropPad", center_crop_pad, 2, "axes"},
    {"Concat", concatenate, kVariadic, "axis"},
    {"DepthToSpace", depth_to_space, 1, "blocksize mode"},
    {"Expand", expand, 2},
    {"Pad", pad_axes, 4, "mode paddings pads value"},
    {"Slice", slice_axes, 5, "axes ends starts"},
    {"SpaceToDepth", space_to_depth, 1, "blocksize mode"},
    {"Split", split, 2, "axis num_outputs split"},
    {"Tile", tile_axes, 3},
    {"Transpose", transpose_axes, 1, "perm"},
};

}  // namespace

const Operators kMovement = kMovementTable;

std::optional<std::vector<AxisRange>> ranges_by_data(const Call& call) {
  if (!call.optional(1) || (call[1].is_known() && call[2].is_known())) return {};
  const Value x = call[0];
  const int64_t entries = call[1].size();
  check_rank(entries);
  Dims axes = call.integers("axes", 3), steps = call.integers("steps", 4);
  if (axes.empty()) axes = iota(entries);
  if (steps.empty()) steps.assign(entries, 1);
  expect_size(call[2].size(), entries, "ends");
  expect_size(axes.size(), entries, "axes");
  expect_size(steps.size(), entries, "steps");
  std::vector<AxisRange> ranges;
  for (int64_t i = 0; i < entries; ++i) {
    const Value n = extent_of(x, axes[i]), high = steps[i] > 0 ? n : n - 1;
    const Value start = bound_within(entry_of(call[1], i), n, 0, high);
    const Value end = bound_within(entry_of(call[2], i), n, steps[i] > 0 ? 0 : -1, high);
    ranges.push_back(range_between(axes[i], start, end, steps[i]));
  }
  return ranges;
}

}  // namespace rabbet::onnx
