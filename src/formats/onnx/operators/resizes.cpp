// Resize and Upsample. Coordinates are worked out in float32, where ONNX Runtime's ties fall.
#include <algorithm>
#include <cmath>

#include "base/allowance.h"
#include "formats/common/resampling.h"
#include "formats/onnx/operators/shared.h"

namespace rabbet::onnx {
namespace {

enum class Transform : uint8_t {
  half_pixel,
  symmetric,
  pytorch,
  corners,
  asymmetric,
  shifted,
  crop
};
enum class Rounding : uint8_t { half_down, half_up, down, up };

struct Axis {
  int64_t axis, input, output;
  float scale = 1;
  double length;  // The output's extent before it is rounded.
  float start = 0, end = 1;
};

float source_of(int64_t index, const Axis& a, Transform transform) {
  const float x = index, last = a.input - 1, span = a.length - 1;
  switch (transform) {
    case Transform::symmetric:
      return a.input / 2.0F * (1 - a.output / a.length) + (x + 0.5F) / a.scale - 0.5F;
    case Transform::corners:
      return a.output == 1 ? 0 : x * last / span;
    case Transform::asymmetric:
      return x / a.scale;
    case Transform::shifted:
      return (x + 0.5F) / a.scale;
    case Transform::crop:
      return a.output == 1 ? (a.start + a.end) * last / 2
                           : a.start * last + x * (a.end - a.start) * last / span;
    default:
      return transform == Transform::pytorch && a.output == 1 ? 0 : (x + 0.5F) / a.scale - 0.5F;
  }
}

double rounded(double x, Rounding rounding) {
  if (rounding == Rounding::half_down) return std::ceil(x - 0.5);
  if (rounding == Rounding::half_up) return std::floor(x + 0.5);
  return rounding == Rounding::down ? std::floor(x) : std::ceil(x);
}

bool is_given(Value input) { return input && input.size() > 0; }

void set_scales(std::vector<Axis>& axes, const std::vector<double>& scales) {
  expect_size(scales.size(), axes.size(), "scales");
  for (size_t i = 0; i < axes.size(); ++i) {
    Axis& a = axes[i];
    a.scale = scales[i];
    a.length = scales[i] * a.input;
    if (!(a.scale > 0 && a.length < 0x1p31 && std::isfinite(a.scale)))
      fail("axis {} cannot be scaled by {}", a.axis, a.scale);
    a.output = static_cast<int64_t>(a.scale * a.input);
  }
}

void set_sizes(const Call& call, std::vector<Axis>& axes, const Dims& sizes) {
  expect_size(sizes.size(), axes.size(), "sizes");
  const size_t policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  std::vector<double> scales(axes.size(), 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    if (sizes[i] < 0 || sizes[i] > INT32_MAX || (axes[i].input == 0 && sizes[i] > 0)) {
      fail("axis {} cannot go from {} to {} elements", axes[i].axis, axes[i].input, sizes[i]);
    }
    if (axes[i].input > 0) scales[i] = static_cast<double>(sizes[i]) / axes[i].input;
  }
  const auto [least, most] = std::minmax_element(scales.begin(), scales.end());
  for (size_t i = 0; i < axes.size(); ++i) {
    const double scale = policy == 0 ? scales[i] : (policy == 1 ? *least : *most);
    axes[i].scale = scale;
    axes[i].length = scale * axes[i].input;
    axes[i].output = std::llround(axes[i].length);
  }
}

// The axes that change, in ascending order.
std::vector<Axis> changed_axes(const Call& call, Transform transform) {
  const Value x = call[0], scales = call.optional(call.opset < 11 ? 1 : 2);
  std::vector<Axis> axes;
  for (const int64_t axis : call.has("axes") ? call.integers("axes") : iota(x.rank())) {
    const int64_t normal = normal_axis(axis, x.rank());
    if (std::ranges::count(axes, normal, &Axis::axis)) fail("'axes' names axis {} twice", axis);
    axes.push_back({normal, x.dim(axis)});
  }
  if (is_given(call.optional(3))) {
    set_sizes(call, axes, need_integers(call[3]));
  } else if (call.has("height_scale")) {
    set_scales(axes, {1, 1, call.real("height_scale"), call.real("width_scale")});
  } else {
    set_scales(axes, is_given(scales) ? need_reals(scales) : call.reals("scales"));
  }
  if (transform == Transform::crop) {
    const std::vector<double> region = need_reals(call[1]);
    expect_size(region.size(), 2 * axes.size(), "roi");
    for (size_t i = 0; i < axes.size(); ++i) {
      axes[i].start = region[i];
      axes[i].end = region[axes.size() + i];
    }
  }
  std::erase_if(axes, [](const Axis& a) { return a.scale == 1 && a.start == 0 && a.end == 1; });
  std::sort(axes.begin(), axes.end(), [](const Axis& a, const Axis& b) { return a.axis < b.axis; });
  return axes;
}

Resampling table_for(const Call& call, const Axis& a, std::vector<double> coordinates) {
  constexpr Filter::Kind kKinds[] = {Filter::Kind::nearest, Filter::Kind::linear,
                                     Filter::Kind::cubic, Filter::Kind::linear};
  Filter filter{kKinds[call.choice("mode", {"nearest", "linear", "cubic", "bilinear"})],
                call.real("cubic_coeff_a", -0.75), 1, call.flag("exclude_outside")};
  if (call.flag("antialias") && a.scale < 1 && a.output > 0) filter.stretch = 1.0 / a.scale;
  filter.skips_unweighted = call.flag("antialias");
  if (filter.kind == Filter::Kind::nearest) {
    auto rounding = static_cast<Rounding>(
        call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
    if (call.opset < 11) rounding = a.scale < 1 ? Rounding::up : Rounding::down;
    for (double& coordinate : coordinates) coordinate = rounded(coordinate, rounding);
  }
  return resampling(a.axis, a.input, coordinates, filter);
}

Value resampled(Value x, std::vector<Resampling> tables) {
  if (tables.empty()) return x;
  if (!is_float(x.dtype()) && tables[0].taps > 1) {
    return saturate(map(Opcode::round, resampled(widened(x), std::move(tables))), x.dtype());
  }
  if (x.rank() < 4 || tables[0].axis < 2) return resize(x, tables);
  for (Resampling& table : tables) --table.axis;
  return channels_first(resize(channels_last(x), tables));
}

Results resize_axes(const Call& call) {
  auto transform = static_cast<Transform>(
      call.choice("coordinate_transformation_mode",
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}));
  if (call.opset < 11) transform = Transform::asymmetric;
  std::vector<Resampling> tables;
  Value outside;
  for (const Axis& a : changed_axes(call, transform)) {
    spend_folded(a.output, sizeof(double));
    std::vector<double> coordinates(a.output);
    for (int64_t i = 0; i < a.output; ++i) coordinates[i] = source_of(i, a, transform);
    if (transform == Transform::crop) {
      const Value at = along(reals(call.builder, coordinates), a.axis, call[0].rank());
      const Value beyond = (at < 0) | (at > a.input - 1);
      outside = outside ? outside | beyond : beyond;
    }
    tables.push_back(table_for(call, a, std::move(coordinates)));
  }
  const Value y = resampled(call[0], std::move(tables));
  return outside ? where(outside, call.real("extrapolation_value", 0), y) : y;
}

Results upsample(const Call& call) {
  if (call.opset > 10)
    refuse("it was removed after opset 10, and the model has opset {}", call.opset);
  return resize_axes(call);
}

constexpr Operator kResizesTable[] = {
    {"Resize", resize_axes, 4,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy mode nearest_mode"},
    {"Upsample", upsample, 2, "height_scale mode scales width_scale"},
};

}  // namespace

const Family kResizes = kResizesTable;

}  // namespace rabbet::onnx
