#include "ops/pixel_sampling.h"

#include "ops/arithmetic.h"
#include "ops/axes.h"

namespace rabbet {
namespace {

constexpr int64_t kAmpleChannels = 8;

struct PixelTap {
  Value index, weight;
  Value inside;  // If absent, it always is.
};

Value folded_inside(Value at, Extent extent, const PixelSampler& sampler) {
  if (sampler.outside == PixelSampler::Outside::reflection && extent > 1) {
    const double low = sampler.align_corners ? 0 : -0.5;
    const Extent span = sampler.align_corners ? extent - 1 : extent;
    const Value far = cast(integer_scalar(at.builder(), span), at.dtype()) + low;
    at = far - abs(map(Opcode::mod, {at - low, 2 * span}) - span);
  }
  return clamp(at, 0, extent - 1);
}

Value cubic_weight(Value d) {
  constexpr double kA = -0.75;
  return where(d <= 1, (d * (kA + 2) - (kA + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * kA);
}

std::vector<PixelTap> taps_along(Value at, Extent extent, const PixelSampler& sampler) {
  using enum PixelSampler::Interpolation;
  const bool zeros = sampler.outside == PixelSampler::Outside::zeros;
  if (!zeros && sampler.interpolation != cubic) at = folded_inside(at, extent, sampler);
  const Value base = map(sampler.interpolation == nearest ? Opcode::round : Opcode::floor, at);
  const int last = sampler.interpolation == cubic ? 2 : (sampler.interpolation == linear ? 1 : 0);
  std::vector<PixelTap> taps;
  for (int step = sampler.interpolation == cubic ? -1 : 0; step <= last; ++step) {
    const Value source = base + step, distance = abs(at - source);
    Value weight = sampler.interpolation == cubic
                       ? cubic_weight(distance)
                       : (sampler.interpolation == linear ? 1 - distance : literal(at, 1));
    if (zeros) weight = where((source < 0) | (source >= extent), 0, weight);
    taps.push_back({cast(folded_inside(source, extent, sampler), DType::i32), weight,
                    zeros ? (source >= 0) & (source < extent) : Value()});
  }
  return taps;
}

// Pixels of x[N,spatial...,C], by their row-major position after the first `skipped` of `spare`.
// Few channels are taken one at a time, so that vectors lie along the points.
Value pixels_at(Value x, Value index, Extent skipped = 0, Extent spare = 0) {
  const Extent pixels = count(x.shape(), 0, x.rank() - 1) - spare;
  if (x.dim(-1).typical() >= kAmpleChannels)
    return gather(slice(flattened(x, x.rank() - 1), 0, skipped, pixels), index, 0);
  const Value planes = slice(flattened(move_axis(x, -1, 0), 1), 1, skipped, pixels);
  return move_axis(gather(planes, index, 1), 0, -1);
}

// Linear, with zeros outside. In an image with a border of those, one index finds all the taps.
Value sample_within_border(Value x, std::span<const Value> coordinates) {
  constexpr int64_t kBorder = 2;  // Both taps of a point that lies far outside.
  Dims border(x.rank(), kBorder);
  border.front() = border.back() = 0;
  const Value padded = pad(x, border, border);
  struct Corner {
    Extent offset;
    Value weight;
  };
  std::vector<Corner> corners{{0, {}}};
  Value index = positions(x.builder(), x.dim(0), 0, coordinates[0].rank(), DType::i32);
  for (int64_t axis = 0; axis < std::ssize(coordinates); ++axis) {
    const Extent extent = padded.dim(axis + 1);
    const Value at = clamp(coordinates[axis], -kBorder, x.dim(axis + 1));
    const Value base = map(Opcode::floor, at), weights[] = {1 - (at - base), at - base};
    index = index * extent + cast(base + kBorder, DType::i32);
    std::vector<Corner> crossed;
    for (const auto& [offset, weight] : corners) {
      for (const int step : {0, 1})
        crossed.push_back(
            {offset * extent + step, weight ? weight * weights[step] : weights[step]});
    }
    corners = std::move(crossed);
  }
  Value total;
  for (const auto& [offset, weight] : corners) {
    const Value pixel =
        cast(pixels_at(padded, index, offset, corners.back().offset), weight.dtype());
    total = plus(pixel * unsqueeze(weight, -1), total);
  }
  return cast(total, x.dtype());
}

}  // namespace

Value sample_pixels(Value x, std::span<const Value> coordinates, const PixelSampler& sampler) {
  // The border takes a copy of the image, which few points would not pay for.
  if (sampler.interpolation == PixelSampler::Interpolation::linear &&
      sampler.outside == PixelSampler::Outside::zeros &&
      2 * coordinates[0].size().typical() >= count(x.shape(), 0, x.rank() - 1).typical()) {
    return sample_within_border(x, coordinates);
  }
  std::vector<PixelTap> taps{
      {positions(x.builder(), x.dim(0), 0, coordinates[0].rank(), DType::i32), {}}};
  for (int64_t axis = 0; axis < std::ssize(coordinates); ++axis) {
    const Extent extent = x.dim(axis + 1);
    std::vector<PixelTap> crossed;
    for (const PixelTap& inner : taps_along(coordinates[axis], extent, sampler)) {
      for (const PixelTap& outer : taps) {
        crossed.push_back({outer.index * extent + inner.index,
                           outer.weight ? outer.weight * inner.weight : inner.weight,
                           outer.inside ? outer.inside & inner.inside : inner.inside});
      }
    }
    taps = std::move(crossed);
  }
  Value total;
  for (const auto& [index, weight, inside] : taps) {
    Value pixel = cast(pixels_at(x, index), weight.dtype());
    // The edge's pixel stands in for one outside, and a weight of 0 would not stop its NaN.
    if (inside) pixel = where(unsqueeze(inside, -1), pixel, 0);
    total = plus(pixel * unsqueeze(weight, -1), total);
  }
  return cast(total, x.dtype());
}

}  // namespace rabbet
