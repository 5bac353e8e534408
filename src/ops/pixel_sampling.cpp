#include "ops/pixel_sampling.h"

#include "ops/arithmetic.h"
#include "ops/axes.h"

namespace rabbet {
namespace {

// From the first number of channels on, tables of taps pay. From the second, pixels fill vectors.
constexpr int64_t kLeastBlendedChannels = 3, kAmpleChannels = 8;
constexpr int64_t kBorder = 2;  // It holds both taps of a point that lies far outside.

struct PixelTap {
  Value index, weight;
  Value inside;  // If absent, it always is.
};

Value folded_inside(Value at, Extent extent, const PixelSampler& sampler) {
  if (sampler.outside == PixelSampler::Outside::reflection && extent > 1) {
    const double low = sampler.align_corners ? 0 : -0.5;
    const Extent span = sampler.align_corners ? extent - 1 : extent;
    // Each step is exact near the picture, so a point beside a tie stays on its side.
    const Value within = map(Opcode::rem, {abs(at - low), 2 * span});
    at = minimum(within, Term(2 * span) - within) + low;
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

// The same for linear taps in an image with a border of zeros, which none of them leaves.
std::vector<PixelTap> bordered_taps_along(Value at, Extent extent) {
  at = clamp(at, -kBorder, extent);
  const Value base = map(Opcode::floor, at), index = cast(base + kBorder, DType::i32);
  return {{index, 1 - (at - base)}, {index + 1, at - base}};
}

// The weighted sum of the taps as one primitive, in which nothing checks the indices.
Value blend(Value x, std::span<const PixelTap> taps) {
  const Value pixels = flattened(x, x.rank() - 1);
  std::vector<Value> indices, weights;
  for (const PixelTap& tap : taps) {
    indices.push_back(clamp(tap.index, 0, pixels.dim(0) - 1));
    weights.push_back(tap.weight);
  }
  const auto table = [](std::span<const Value> rows) {
    return transposed(flattened(stack(rows, 0), 1));
  };
  return reshape(emit(Resize{{0}}, {widened(pixels), table(indices), table(weights)}),
                 joined(indices[0].shape(), {x.dim(-1)}));
}

// Few channels are taken one at a time, so that vectors lie along the points.
Value sum_of_gathers(Value x, std::span<const PixelTap> taps) {
  const bool apart = x.dim(-1).typical() < kAmpleChannels;
  const Value pixels = apart ? flattened(move_axis(x, -1, 0), 1) : flattened(x, x.rank() - 1);
  const int64_t channels = apart ? 0 : -1;
  Value total;
  for (const auto& [index, weight, inside] : taps) {
    Value pixel = cast(gather(pixels, index, apart ? 1 : 0), weight.dtype());
    // The edge's pixel stands in for one outside, and a weight of 0 would not stop its NaN.
    if (inside) pixel = where(unsqueeze(inside, channels), pixel, 0);
    total = plus(pixel * unsqueeze(weight, channels), total);
  }
  return move_axis(total, channels, -1);
}

}  // namespace

Value sample_pixels(Value x, std::span<const Value> coordinates, const PixelSampler& sampler,
                    Value gains) {
  // A border takes a copy of the image, which few points would not pay for.
  const bool bordered =
      sampler.interpolation == PixelSampler::Interpolation::linear &&
      sampler.outside == PixelSampler::Outside::zeros &&
      2 * coordinates[0].size().typical() >= count(x.shape(), 0, x.rank() - 1).typical();
  Dims border(x.rank(), kBorder);
  border.front() = border.back() = 0;
  const Value image = bordered ? pad(x, border, border) : x;
  std::vector<PixelTap> taps{
      {positions(x.builder(), x.dim(0), 0, coordinates[0].rank(), DType::i32), gains}};
  for (int64_t axis = 0; axis < std::ssize(coordinates); ++axis) {
    const Extent extent = x.dim(axis + 1);
    std::vector<PixelTap> crossed;
    for (const PixelTap& inner : bordered ? bordered_taps_along(coordinates[axis], extent)
                                          : taps_along(coordinates[axis], extent, sampler)) {
      for (const PixelTap& outer : taps) {
        crossed.push_back({outer.index * image.dim(axis + 1) + inner.index,
                           outer.weight ? outer.weight * inner.weight : inner.weight,
                           outer.inside ? outer.inside & inner.inside : inner.inside});
      }
    }
    taps = std::move(crossed);
  }
  const bool blends = x.dim(-1).typical() >= kLeastBlendedChannels && taps.size() > 1 &&
                      !taps[0].inside && taps[0].weight.dtype() == DType::f32 &&
                      x.dtype() != DType::f64 && x.size() > 0;
  return cast((blends ? blend : sum_of_gathers)(image, taps), x.dtype());
}

}  // namespace rabbet
