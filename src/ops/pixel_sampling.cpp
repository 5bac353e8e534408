#include "ops/pixel_sampling.h"

#include "ops/arithmetic.h"
#include "ops/axes.h"

namespace rabbet {
namespace {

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

}  // namespace

Value sample_pixels(Value x, std::span<const Value> coordinates, const PixelSampler& sampler) {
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

}  // namespace rabbet
