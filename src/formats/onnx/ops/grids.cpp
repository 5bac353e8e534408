// Sampling an image at coordinates that the data gives, as gathers of whole pixels.
#include "formats/onnx/ops/shared.h"

namespace rabbet::onnx {
namespace {

struct Sampler {
  enum class Filter : uint8_t { linear, nearest, cubic } filter = Filter::linear;
  enum class Outside : uint8_t { zeros, border, reflection } outside = Outside::zeros;
  bool align_corners = false;
};

struct Tap {
  Value index, weight;
  Value inside;  // If absent, it always is.
};

Value folded_inside(Value at, int64_t extent, const Sampler& sampler) {
  if (sampler.outside == Sampler::Outside::reflection && extent > 1) {
    const double low = sampler.align_corners ? 0 : -0.5, span = extent - 1 - 2 * low;
    at = low + span - abs(map(Opcode::mod, {at - low, 2 * span}) - span);
  }
  return clamp(at, 0, extent - 1);
}

Value cubic_weight(Value d) {
  constexpr double kA = -0.75;
  return where(d <= 1, (d * (kA + 2) - (kA + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * kA);
}

std::vector<Tap> taps_along(Value at, int64_t extent, const Sampler& sampler) {
  using enum Sampler::Filter;
  const bool zeros = sampler.outside == Sampler::Outside::zeros;
  if (!zeros && sampler.filter != cubic) at = folded_inside(at, extent, sampler);
  const Value base = map(sampler.filter == nearest ? Opcode::round : Opcode::floor, at);
  const int last = sampler.filter == cubic ? 2 : (sampler.filter == linear ? 1 : 0);
  std::vector<Tap> taps;
  for (int step = sampler.filter == cubic ? -1 : 0; step <= last; ++step) {
    const Value source = base + step, distance = abs(at - source);
    Value weight = sampler.filter == cubic
                       ? cubic_weight(distance)
                       : (sampler.filter == linear ? 1 - distance : literal(at, 1));
    if (zeros) weight = where((source < 0) | (source >= extent), 0, weight);
    taps.push_back({cast(folded_inside(source, extent, sampler), DType::i32), weight,
                    zeros ? (source >= 0) & (source < extent) : Value()});
  }
  return taps;
}

// x[N,spatial...,C] at one tensor [N,points...] of pixel coordinates an axis: [N,points...,C].
Value sample(Value x, const Values& coordinates, const Sampler& sampler) {
  std::vector<Tap> taps{
      {positions(x.builder(), x.dim(0), 0, coordinates[0].rank(), DType::i32), {}}};
  for (int64_t axis = 0; axis < std::ssize(coordinates); ++axis) {
    const int64_t extent = x.dim(axis + 1);
    std::vector<Tap> crossed;
    for (const Tap& inner : taps_along(coordinates[axis], extent, sampler)) {
      for (const Tap& outer : taps) {
        crossed.push_back({outer.index * extent + inner.index,
                           outer.weight ? outer.weight * inner.weight : inner.weight,
                           outer.inside ? outer.inside & inner.inside : inner.inside});
      }
    }
    taps = std::move(crossed);
  }
  const Value pixels = flattened(x, x.rank() - 1);
  Value total;
  for (const auto& [index, weight, inside] : taps) {
    Value pixel = cast(gather(pixels, index, 0), weight.dtype());
    // The edge's pixel stands in for one outside, and a weight of 0 would not stop its NaN.
    if (inside) pixel = where(unsqueeze(inside, -1), pixel, 0);
    total = plus(pixel * unsqueeze(weight, -1), total);
  }
  return cast(total, x.dtype());
}

Results grid_sample(const Call& call) {
  const Value x = call[0], grid = widened(call[1]);
  const Dims extents = spatial_extents(x);
  if (extents.size() > 3) refuse("sampling along {} axes is not supported", extents.size());
  expect_size(grid.dim(-1), extents.size(), "the grid's last axis");
  const Sampler sampler{
      static_cast<Sampler::Filter>(
          call.choice("mode", {"linear", "nearest", "cubic", "bilinear", "nearest", "bicubic"}) %
          3),
      static_cast<Sampler::Outside>(call.choice("padding_mode", {"zeros", "border", "reflection"})),
      call.flag("align_corners")};
  Values coordinates;
  for (const int64_t extent : extents) {
    const Value unit = pick(grid, -1, -1 - std::ssize(coordinates)) + 1;
    coordinates.push_back(sampler.align_corners ? unit / 2 * (extent - 1)
                                                : (unit * extent - 1) / 2);
  }
  return channels_first(sample(channels_last(x), coordinates, sampler));
}

Results affine_grid(const Call& call) {
  const Dims size = need_integers(call[1]);
  expect_rank(call[0], 3, "theta");
  expect_size(size.size(), call[0].dim(1) + 2, "size");
  const Shape extents(size.begin() + 2, size.end());
  const int64_t axes = std::ssize(extents);
  Values columns;  // x, y, perhaps z, and 1.
  for (int64_t axis = axes - 1; axis >= 0; --axis) {
    const double n = extents[axis], span = call.flag("align_corners") && n > 1 ? n - 1 : n;
    const Value index = positions(call.builder, extents[axis], axis, axes, DType::f64);
    columns.push_back(broadcast_to((index * 2 - (n - 1)) / span, extents));
  }
  columns.push_back(full(call.builder, DType::f64, extents, 1));
  const Value points = cast(flattened(stack(columns, -1), axes), call[0].dtype());
  return reshape(matmul(points, transposed(call[0])),
                 joined(joined({call[0].dim(0)}, extents), {axes}));
}

// Each offset group is sampled as an image of its own, and the taps then meet the weights in a
// matrix product.
Results deformable_convolution(const Call& call) {
  const Value x = call[0], w = call[1], offsets = widened(call[2]);
  const Dims input = spatial_extents(x), output = spatial_extents(offsets);
  const Window window = window_of(call, input, spatial_extents(w));
  const int64_t n = x.dim(0), axes = std::ssize(input), taps = count(window.size),
                points = count(output);
  if (axes > 3) refuse("sampling along {} axes is not supported", axes);
  expect_rank(offsets, x.rank(), "the offsets");
  const int64_t images = checked_mul(n, positive(call.integer("offset_group", 1), "offset_group"));
  const Value shifts = reshape(offsets, {images, taps, axes, points});
  Values coordinates;
  for (int64_t i = 0; i < axes; ++i) {
    const auto index = [&](const Dims& extents, const Shape& shape) {
      return reshape(
          broadcast_to(positions(call.builder, extents[i], i, axes, offsets.dtype()), extents),
          shape);
    };
    coordinates.push_back(index(window.size, {taps, 1}) * window.dilations[i] +
                          index(output, {points}) * window.strides[i] - window.before[i] +
                          pick(shifts, 2, i));
  }
  Value columns = channels_first(
      sample(channels_last(reshape(x, joined({images, -1}, input))), coordinates, {}));
  if (call.optional(4)) columns = columns * reshape(call[4], {images, 1, taps, points});
  const int64_t groups = positive(call.integer("group", 1), "group"), depth = w.dim(1) * taps;
  Value y =
      reshape(matmul(reshape(w, {groups, -1, depth}), reshape(columns, {n, groups, depth, points})),
              joined({n, w.dim(0)}, output));
  return call.optional(3) ? y + along(call[3], 1, y.rank()) : y;
}

constexpr Operator kSamplingTable[] = {
    {"AffineGrid", affine_grid, 2, "align_corners"},
    {"DeformConv", deformable_convolution, 5,
     "dilations group kernel_shape offset_group pads strides"},
    {"GridSample", grid_sample, 2, "align_corners mode padding_mode"},
    {"com.microsoft.GridSample", grid_sample, 2, "align_corners mode padding_mode"},
};

}  // namespace

const Family kSampling = kSamplingTable;

}  // namespace rabbet::onnx
