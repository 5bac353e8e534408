// Resize and Upsample.
#include "formats/onnx/ops/resizes.h"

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

// With plain numbers, for working out coordinates.
struct ScaledAxis {
  int64_t axis, input, output;
  float scale = 1;
  double length;                  // The output's extent before it is rounded.
  std::optional<Fraction> exact;  // The scale, if it comes from sizes.
  float start = 0, end = 1;
};

// What the node asks of one axis. Its scale is a float32 scalar if it gives one, or else a
// fraction.
struct AskedAxis {
  int64_t axis;
  Extent input, output;
  Value scale;
  Extent over = 1, under = 1;
  float start = 0, end = 1;

  // All that may vary, for `scaled_axis`. A fraction over 0 stands for a float's bits.
  Extents numbers() const {
    if (!scale) return {input, output, over, under};
    return {input, output, scale.builder().elements(scale)[0], 0};
  }
};

ScaledAxis scaled_axis(ScaledAxis a, std::span<const int64_t> numbers) {
  a.input = numbers[0];
  a.output = numbers[1];
  if (numbers[3] == 0) {
    a.scale = std::bit_cast<double>(numbers[2]);
    a.length = static_cast<double>(a.scale) * a.input;
  } else {
    a.exact = {numbers[2], numbers[3]};
    a.scale = a.exact->value();
    a.length = Fraction{checked_mul(numbers[2], a.input), numbers[3]}.value();
  }
  return a;
}

// In float32, as exporters and ONNX Runtime have it. Like them, it aligns corners to the rounded
// length, where the standard's text has the fraction.
float source_of(int64_t index, const ScaledAxis& a, CoordinateMode transform) {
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
double exact_source_of(int64_t index, const ScaledAxis& a, CoordinateMode transform) {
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

bool holds(Value condition) { return need_extents(condition)[0] != 0; }

void set_scales(std::vector<AskedAxis>& axes, Value scales) {
  expect_size(scales.size(), axes.size(), "scales");
  scales.builder().elements(scales);
  for (size_t i = 0; i < axes.size(); ++i) {
    AskedAxis& a = axes[i];
    a.scale = cast(pick(reshape(scales, {-1}), 0, i), DType::f32);
    if (!holds((a.scale > 0) & (a.scale < HUGE_VAL) &
               (cast(a.scale, DType::f64) * a.input < 0x1p31)))
      fail("axis {} cannot be scaled by {}", a.axis, static_cast<float>(need_reals(a.scale)[0]));
    a.output = holds(equal(a.scale, 1)) ? a.input : need_extents(a.scale * a.input)[0];
  }
}

void set_sizes(const Call& call, std::vector<AskedAxis>& axes, const Extents& sizes) {
  expect_size(sizes.size(), axes.size(), "sizes");
  const std::string_view policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  for (size_t i = 0; i < axes.size(); ++i) {
    AskedAxis& a = axes[i];
    if (sizes[i] < 0 || sizes[i] > INT32_MAX || (a.input == 0 && sizes[i] > 0))
      fail("axis {} cannot go from {} to {} elements", a.axis, a.input, sizes[i]);
    a.output = sizes[i];
    if (a.input > 0) std::tie(a.over, a.under) = std::pair(sizes[i], a.input);
  }
  if (policy == "stretch" || axes.empty()) return;
  const auto is_smaller = [](const AskedAxis& a, const AskedAxis& b) {
    return checked_mul(a.over, b.under) < checked_mul(b.over, a.under);
  };
  const auto [least, most] = std::ranges::minmax(axes, is_smaller);
  const AskedAxis& chosen = policy == "not_larger" ? least : most;
  for (AskedAxis& a : axes) {
    a.over = chosen.over;
    a.under = chosen.under;
    a.output = checked_add(checked_mul(2 * a.over, a.input), a.under) / (2 * a.under);
  }
}

// The axes that change, in ascending order.
std::vector<AskedAxis> changed_axes(const Call& call, Value x, Value scales,
                                    CoordinateMode transform) {
  std::vector<AskedAxis> axes;
  for (const int64_t axis : call.has("axes") ? call.integers("axes") : iota(x.rank())) {
    const int64_t normal = normal_axis(axis, x.rank());
    if (std::ranges::count(axes, normal, &AskedAxis::axis))
      fail("'axes' names axis {} twice", axis);
    axes.push_back({normal, x.dim(axis)});
  }
  if (is_given(call.optional(3))) {
    set_sizes(call, axes, need_extents(call[3]));
  } else if (call.has("height_scale")) {
    set_scales(axes, reals(call.builder, std::array{1.0, 1.0, call.real("height_scale"),
                                                    call.real("width_scale")}));
  } else {
    set_scales(axes, is_given(scales) ? scales : reals(call.builder, call.reals("scales")));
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
  const auto same_extent = [](const AskedAxis& a) { return a.output == a.input; };
  const bool passes_over = call.flag("antialias") || (call.string("mode") != "cubic" &&
                                                      std::ranges::all_of(axes, same_extent));
  std::erase_if(axes, [&](const AskedAxis& a) {
    const bool unscaled = a.scale ? holds(equal(a.scale, 1)) : a.over == a.under;
    return a.start == 0 && a.end == 1 && (unscaled || (passes_over && same_extent(a)));
  });
  std::ranges::sort(axes, {}, &AskedAxis::axis);
  return axes;
}

// The node's attributes, for making tables after it has been lowered.
struct Sampling {
  CoordinateMode transform;
  Filter filter;
  bool antialias;
  std::optional<NearestMode> rounding;  // Before opset 11 it depends on the scale.

  Filter filter_for(const ScaledAxis& a) const {
    Filter own = filter;
    if (antialias && a.scale < 1 && a.output > 0) own.stretch = 1.0 / a.scale;
    return own;
  }

  std::vector<double> coordinates(const ScaledAxis& a) const {
    spend_table(a.output, sizeof(double));
    std::vector<double> all(a.output);
    for (int64_t i = 0; i < a.output; ++i) all[i] = source_of(i, a, transform);
    return all;
  }

  Resampling table_for(const ScaledAxis& a) const {
    std::vector<double> at = coordinates(a);
    if (filter.kind == Filter::Kind::nearest) {
      const NearestMode mode = rounding.value_or(a.scale < 1 ? NearestMode::up : NearestMode::down);
      const bool as_pytorch = transform == CoordinateMode::asymmetric && mode == NearestMode::down;
      const float step = inverse_of_factor(a.scale);
      for (int64_t i = 0; i < a.output; ++i) {
        const double inexact = as_pytorch ? static_cast<float>(i) * step : at[i];
        at[i] = rounded(a.exact ? exact_source_of(i, a, transform) : inexact, mode);
      }
    }
    return resampling(a.input, at, filter_for(a));
  }
};

Sampling sampling_of(const Call& call, CoordinateMode transform) {
  using enum Filter::Kind;
  using enum NearestMode;
  const Filter filter{
      .kind = call.choice<Filter::Kind>(
          "mode",
          {{"nearest", nearest}, {"linear", linear}, {"cubic", cubic}, {"bilinear", linear}}),
      .cubic_a = call.real("cubic_coeff_a", -0.75),
      .exclude_outside = call.flag("exclude_outside"),
      .skips_unweighted = call.flag("antialias")};
  Sampling sampling{transform, filter, call.flag("antialias")};
  if (filter.kind != nearest || call.opset < 11) return sampling;
  sampling.rounding = call.choice<NearestMode>("nearest_mode", {{"round_prefer_floor", half_down},
                                                                {"round_prefer_ceil", half_up},
                                                                {"floor", down},
                                                                {"ceil", up}});
  return sampling;
}

// Of a filter that is stretched against aliasing, as `filter_for` and `taps_of` work them out.
void pin_taps(Builder& builder, const AskedAxis& a, const Filter& filter) {
  if (filter.kind == Filter::Kind::nearest) return;
  const Value scale =
      a.scale ? a.scale
              : cast(cast(integer_scalar(builder, a.over), DType::f64) / a.under, DType::f32);
  const Value stretch = maximum(1 / cast(scale, DType::f64), 1);
  need_integers(map(Opcode::ceil, stretch * (filter.kind == Filter::Kind::cubic ? 2 : 1)));
}

Value resampled(Value x, std::vector<ResizedAxis> tables) {
  if (tables.empty()) return x;
  if (!is_float(x.dtype()) && tables[0].taps > 1) {
    return saturate(map(Opcode::round, resampled(widened(x), std::move(tables))), x.dtype());
  }
  if (x.rank() < 4 || tables[0].axis < 2) return resize(x, tables);
  for (ResizedAxis& table : tables) --table.axis;
  return channels_first(resize(channels_last(x), tables));
}

CoordinateMode coordinate_mode(const Call& call) {
  return call.choice<CoordinateMode>("coordinate_transformation_mode",
                                     {{"half_pixel", CoordinateMode::half_pixel},
                                      {"half_pixel_symmetric", CoordinateMode::symmetric},
                                      {"pytorch_half_pixel", CoordinateMode::pytorch},
                                      {"align_corners", CoordinateMode::corners},
                                      {"asymmetric", CoordinateMode::asymmetric},
                                      {"tf_half_pixel_for_nn", CoordinateMode::shifted},
                                      {"tf_crop_and_resize", CoordinateMode::crop}});
}

Value resized(const Call& call, Value x, Value scales, CoordinateMode transform) {
  std::vector<ResizedAxis> tables;
  Value outside;
  const Sampling sampling = sampling_of(call, transform);
  for (const AskedAxis& asked : changed_axes(call, x, scales, transform)) {
    const Extents numbers = asked.numbers();
    const ScaledAxis blank{.axis = asked.axis, .start = asked.start, .end = asked.end};
    const bool pinned = transform == CoordinateMode::crop;  // It depends on the very numbers.
    if (sampling.antialias && asked.output > 0) pin_taps(call.builder, asked, sampling.filter);
    const ScaledAxis a = scaled_axis(blank, pinned ? Dims(numbers) : numbers.present());
    if (transform == CoordinateMode::crop) {
      const Value at = along(reals(call.builder, sampling.coordinates(a)), a.axis, x.rank());
      const Value beyond = (at < 0) | (at > a.input - 1);
      outside = outside ? outside | beyond : beyond;
    }
    const auto table = [sampling, blank](std::span<const int64_t> now) {
      return sampling.table_for(scaled_axis(blank, now));
    };
    tables.push_back({asked.axis, taps_of(sampling.filter_for(a)), asked.output, numbers, table});
  }
  const Value y = resampled(x, std::move(tables));
  return outside ? where(outside, call.real("extrapolation_value", 0), y) : y;
}

Results resize_axes(const Call& call) {
  const CoordinateMode stated = coordinate_mode(call);
  if (call.opset < 11) return resized(call, call[0], call.optional(1), CoordinateMode::asymmetric);
  return resized(call, call[0], call.optional(2), stated);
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

Value enlarged(const Call& call, Value x) {
  const bool is_stated = call.has("coordinate_transformation_mode");
  return resized(call, x, integers(call.builder, call.integers("scales"), DType::f32),
                 is_stated ? coordinate_mode(call) : CoordinateMode::asymmetric);
}

}  // namespace rabbet::onnx
