// Resize and Upsample.
#include <algorithm>
#include <cmath>

#include "base/allowance.h"
#include "formats/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/checks.h"
#include "ops/resampling.h"

namespace rabbet::onnx {
namespace {

enum class CoordinateMode : uint8_t {
  half_pixel,
  symmetric,
  pytorch,
  corners,
  asymmetric,
  shifted,
  crop
};
enum class NearestMode : uint8_t { half_down, half_up, down, up };

struct Fraction {
  int64_t over = 0, under = 1;

  double value() const { return static_cast<double>(over) / static_cast<double>(under); }
};

struct ResizedAxis {
  int64_t axis, input, output;
  float scale = 1;
  double length;                  // The output's extent before it is rounded.
  std::optional<Fraction> exact;  // The scale, if it comes from sizes.
  float start = 0, end = 1;
};

// In float32, as exporters and ONNX Runtime have it. Like them, it aligns corners to the rounded
// length, where the standard's text has the fraction.
float source_of(int64_t index, const ResizedAxis& a, CoordinateMode transform) {
  const float x = index, last = a.input - 1, span = a.output - 1;
  switch (transform) {
    case CoordinateMode::symmetric:
      return a.input / 2.0F * (1 - a.output / a.length) + (x + 0.5F) / a.scale - 0.5F;
    case CoordinateMode::corners:
      return a.output == 1 ? 0 : x * last / span;
    case CoordinateMode::asymmetric:
      return x / a.scale;
    case CoordinateMode::shifted:
      return (x + 0.5F) / a.scale;
    case CoordinateMode::crop:
      return a.output == 1 ? (a.start + a.end) * last / 2
                           : a.start * last + x * (a.end - a.start) * last / span;
    default:
      return transform == CoordinateMode::pytorch && a.output == 1 ? 0
                                                                   : (x + 0.5F) / a.scale - 0.5F;
  }
}

// One division of whole numbers, so a tie stays a tie.
double exact_source_of(int64_t index, const ResizedAxis& a, CoordinateMode transform) {
  const double x = index, last = a.input - 1, over = a.exact->over, under = a.exact->under;
  if (transform == CoordinateMode::pytorch && a.output == 1) return 0;
  switch (transform) {
    case CoordinateMode::symmetric:
      return (last * over + (2 * x + 1 - a.output) * under) / (2 * over);
    case CoordinateMode::corners:
      return a.output == 1 ? 0 : x * last / (a.output - 1);
    case CoordinateMode::asymmetric:
      return x * under / over;
    case CoordinateMode::shifted:
      return (2 * x + 1) * under / (2 * over);
    case CoordinateMode::crop:
      return source_of(index, a, transform);
    default:
      return ((2 * x + 1) * under - over) / (2 * over);
  }
}

double rounded(double x, NearestMode rounding) {
  if (rounding == NearestMode::half_down) return std::ceil(x - 0.5);
  if (rounding == NearestMode::half_up) return std::floor(x + 0.5);
  return rounding == NearestMode::down ? std::floor(x) : std::ceil(x);
}

// PyTorch multiplies by the inverse of the factor that its user wrote, such as 1/7 or 1.1, of which
// the file keeps the nearest float.
float inverse_of_factor(float scale) {
  constexpr int kMostParts = 1000;  // Enough for a factor with three decimal places.
  for (int parts = 1; parts <= kMostParts; ++parts) {
    const double whole = std::round(static_cast<double>(scale) * parts);
    if (static_cast<float>(whole / parts) == scale) return parts / whole;
  }
  return 1 / scale;
}

bool is_given(Value input) { return input && input.size() > 0; }

void set_scales(std::vector<ResizedAxis>& axes, const std::vector<double>& scales) {
  expect_size(scales.size(), axes.size(), "scales");
  for (size_t i = 0; i < axes.size(); ++i) {
    ResizedAxis& a = axes[i];
    a.scale = scales[i];
    a.length = scales[i] * a.input;
    if (!(a.scale > 0 && a.length < 0x1p31 && std::isfinite(a.scale)))
      fail("axis {} cannot be scaled by {}", a.axis, a.scale);
    a.output = static_cast<int64_t>(a.scale * a.input);
  }
}

void set_sizes(const Call& call, std::vector<ResizedAxis>& axes, const Dims& sizes) {
  expect_size(sizes.size(), axes.size(), "sizes");
  const std::string_view policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  std::vector<Fraction> scales(axes.size(), {1, 1});
  for (size_t i = 0; i < axes.size(); ++i) {
    if (sizes[i] < 0 || sizes[i] > INT32_MAX || (axes[i].input == 0 && sizes[i] > 0)) {
      fail("axis {} cannot go from {} to {} elements", axes[i].axis, axes[i].input, sizes[i]);
    }
    if (axes[i].input > 0) scales[i] = {sizes[i], axes[i].input};
  }
  const auto [least, most] = std::ranges::minmax_element(scales, {}, &Fraction::value);
  for (size_t i = 0; i < axes.size(); ++i) {
    const Fraction scale =
        policy == "stretch" ? scales[i] : (policy == "not_larger" ? *least : *most);
    axes[i].exact = scale;
    axes[i].scale = scale.value();
    axes[i].length = Fraction{checked_mul(scale.over, axes[i].input), scale.under}.value();
    axes[i].output = std::llround(axes[i].length);
  }
}

// The axes that change, in ascending order.
std::vector<ResizedAxis> changed_axes(const Call& call, CoordinateMode transform) {
  const Value x = call[0], scales = call.optional(call.opset < 11 ? 1 : 2);
  std::vector<ResizedAxis> axes;
  for (const int64_t axis : call.has("axes") ? call.integers("axes") : iota(x.rank())) {
    const int64_t normal = normal_axis(axis, x.rank());
    if (std::ranges::count(axes, normal, &ResizedAxis::axis))
      fail("'axes' names axis {} twice", axis);
    axes.push_back({normal, x.dim(axis)});
  }
  if (is_given(call.optional(3))) {
    set_sizes(call, axes, need_integers(call[3]));
  } else if (call.has("height_scale")) {
    set_scales(axes, {1, 1, call.real("height_scale"), call.real("width_scale")});
  } else {
    set_scales(axes, is_given(scales) ? need_reals(scales) : call.reals("scales"));
  }
  if (transform == CoordinateMode::crop) {
    const std::vector<double> region = need_reals(call[1]);
    expect_size(region.size(), 2 * axes.size(), "roi");
    for (size_t i = 0; i < axes.size(); ++i) {
      axes[i].start = region[i];
      axes[i].end = region[axes.size() + i];
    }
  }
  // Exporters and ONNX Runtime also pass over a scale that is too near 1 to add an element: each
  // such axis when they antialias, and otherwise if all are such. Only PyTorch's cubic does not.
  const auto same_extent = [](const ResizedAxis& a) { return a.output == a.input; };
  const bool passes_over = call.flag("antialias") || (call.string("mode") != "cubic" &&
                                                      std::ranges::all_of(axes, same_extent));
  std::erase_if(axes, [&](const ResizedAxis& a) {
    return a.start == 0 && a.end == 1 && (a.scale == 1 || (passes_over && same_extent(a)));
  });
  std::sort(axes.begin(), axes.end(),
            [](const ResizedAxis& a, const ResizedAxis& b) { return a.axis < b.axis; });
  return axes;
}

Filter filter_for(const Call& call, const ResizedAxis& a) {
  using enum Filter::Kind;
  Filter filter{
      .kind = call.choice<Filter::Kind>(
          "mode",
          {{"nearest", nearest}, {"linear", linear}, {"cubic", cubic}, {"bilinear", linear}}),
      .cubic_a = call.real("cubic_coeff_a", -0.75),
      .exclude_outside = call.flag("exclude_outside")};
  if (call.flag("antialias") && a.scale < 1 && a.output > 0) filter.stretch = 1.0 / a.scale;
  filter.skips_unweighted = call.flag("antialias");
  return filter;
}

Resampling table_for(const Call& call, const ResizedAxis& a, CoordinateMode transform,
                     std::vector<double> coordinates) {
  const Filter filter = filter_for(call, a);
  if (filter.kind == Filter::Kind::nearest) {
    NearestMode rounding =
        call.choice<NearestMode>("nearest_mode", {{"round_prefer_floor", NearestMode::half_down},
                                                  {"round_prefer_ceil", NearestMode::half_up},
                                                  {"floor", NearestMode::down},
                                                  {"ceil", NearestMode::up}});
    if (call.opset < 11) rounding = a.scale < 1 ? NearestMode::up : NearestMode::down;
    const bool as_pytorch =
        transform == CoordinateMode::asymmetric && rounding == NearestMode::down;
    const float step = inverse_of_factor(a.scale);
    for (int64_t i = 0; i < a.output; ++i) {
      const double inexact = as_pytorch ? static_cast<float>(i) * step : coordinates[i];
      coordinates[i] = rounded(a.exact ? exact_source_of(i, a, transform) : inexact, rounding);
    }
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
  CoordinateMode transform = call.choice<CoordinateMode>(
      "coordinate_transformation_mode", {{"half_pixel", CoordinateMode::half_pixel},
                                         {"half_pixel_symmetric", CoordinateMode::symmetric},
                                         {"pytorch_half_pixel", CoordinateMode::pytorch},
                                         {"align_corners", CoordinateMode::corners},
                                         {"asymmetric", CoordinateMode::asymmetric},
                                         {"tf_half_pixel_for_nn", CoordinateMode::shifted},
                                         {"tf_crop_and_resize", CoordinateMode::crop}});
  if (call.opset < 11) transform = CoordinateMode::asymmetric;
  std::vector<Resampling> tables;
  Value outside;
  for (const ResizedAxis& a : changed_axes(call, transform)) {
    spend_table(a.output, sizeof(double));
    std::vector<double> coordinates(a.output);
    for (int64_t i = 0; i < a.output; ++i) coordinates[i] = source_of(i, a, transform);
    if (transform == CoordinateMode::crop) {
      const Value at = along(reals(call.builder, coordinates), a.axis, call[0].rank());
      const Value beyond = (at < 0) | (at > a.input - 1);
      outside = outside ? outside | beyond : beyond;
    }
    tables.push_back(table_for(call, a, transform, std::move(coordinates)));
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

const Operators kResizes = kResizesTable;

}  // namespace rabbet::onnx
