#include "tune/language/blocks.h"

#include <cmath>

#include "base/dtype.h"

namespace rabbet::tune {
namespace {

void put_bits(uint8_t* block, const SplitNumber& place, Bias bias, int64_t number) {
  const int64_t stored = (number + bias.zero) ^ bias.flip;
  const auto& [low, high] = place;
  block[low.byte] |= (stored & low.mask()) << low.shift;
  block[high.byte] |= (stored >> low.width & high.mask()) << high.shift;
}

// Makes the scales of a block's groups multiples of one float16, which it gives, and rounds the
// weights again.
float share_scale(const BlockFormat& format, const Grid& grid, const float* weights,
                  std::span<float> scales, int8_t* codes, uint8_t* block) {
  constexpr float kLargestMultiplier = 127, kLeastScale = 0x1p-24F;
  float largest = 0;
  for (const float scale : scales) largest = std::max(largest, std::abs(scale));
  // Rounded up, since small float16 numbers are so far apart that the multipliers could overflow.
  const float wanted = std::ceil(largest / kLargestMultiplier / kLeastScale) * kLeastScale;
  const auto shared = static_cast<float>(scalar(wanted, DType::f16).real);
  for (int64_t group = 0; group < std::ssize(scales); ++group) {
    const float multiplier = nearest_whole(scales[group] / shared);
    put_bits(block, format.multiplier(group), format.multiplier_bias, static_cast<int>(multiplier));
    scales[group] = multiplier * shared;
    for (int64_t i = group * format.group; i < (group + 1) * format.group; ++i) {
      const float steps = multiplier != 0 ? weights[i] / scales[group] : 0;
      codes[i] = static_cast<int8_t>(nearest_whole(
          std::clamp(steps, static_cast<float>(grid.low), static_cast<float>(grid.high))));
    }
  }
  return shared;
}

}  // namespace

Tensor round_to_blocks(Workshop& workshop, const Tensor& weights, const BlockFormat& format,
                       const RoundingInputs& inputs, std::span<uint8_t> bytes) {
  const bool has_groups = format.multiplier != nullptr;
  const int high = (1 << (format.code_bits() - 1)) - 1;
  // llama.cpp's kernels negate bytes, which fails for the lowest.
  const Grid grid{.low = std::max(-high - 1, -INT8_MAX),
                  .high = high,
                  .block = format.group,
                  .has_negative_scales = true,
                  .scale_type = has_groups ? DType::f32 : DType::f16};
  const Rounded rounded = round_weights(workshop, weights, grid, inputs);

  std::vector<SplitNumber> places(format.values);
  for (int64_t i = 0; i < format.values; ++i) places[i] = {format.low.at(i), format.high.at(i)};
  const int64_t groups = format.values / format.group, blocks = weights.shape()[1] / format.values;
  workshop.in_parallel(weights.shape()[0], [&](int64_t row) {
    for (int64_t b = row * blocks; b < (row + 1) * blocks; ++b) {
      uint8_t* block = &bytes[b * format.bytes];
      int8_t* codes = &rounded.codes.as<int8_t>()[b * format.values];
      const std::span<float> scales = rounded.scales.as<float>().subspan(b * groups, groups);
      const float* values = &weights.as<float>()[b * format.values];
      const float scale =
          has_groups ? share_scale(format, grid, values, scales, codes, block) : scales[0];
      store(DType::f16, block + format.scale.value_or(0), {.real = scale});
      for (const SplitNumber& place : places) put_bits(block, place, format.code_bias, *codes++);
    }
  });
  return rounded.decoded();
}

}  // namespace rabbet::tune
