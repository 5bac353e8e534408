// Rounds a matrix of weights to integers.
#pragma once

#include "tune/moments.h"

namespace rabbet::tune {

// The values that weights may take: a code from `low` to `high`, times a scale.
struct Grid {
  int low, high;
  int64_t block =
      0;  // So many columns share a scale, and a row is whole blocks; 0 for a whole row.
  bool has_negative_scales = false;
  DType scale_type = DType::f32;
  bool bounds_pairs = false;  // The codes of columns 2i and 2i + 1 sum to at most 128 either way.
};

struct Rounded {
  // float32[rows, depth]
  Tensor decoded() const;

  Tensor codes;   // int8[rows, depth]
  Tensor scales;  // float32[rows, blocks]; none is 0.
};

struct RoundingInputs {
  // With these, each weight's error is fed into those that are still to be rounded.
  const Moments* moments = nullptr;
  // If there are any, the weights meet the inputs of `moments` divided by these: [groups, depth].
  std::span<const float> divisors;
  // If there are any, a row's scale is no less.
  std::span<const float> least_scales;
  // Without moments, errors are made to cancel among so many taps of each channel, or else within a
  // row, since neighbouring inputs are alike. It needs one scale a row, and 0 turns it off.
  int64_t taps = 0;
};

// `weights` is float32[rows, depth], and finite.
Rounded round_weights(Workshop& workshop, const Tensor& weights, const Grid& grid,
                      const RoundingInputs& inputs = {});

// Half to even, for magnitudes under 2^22. x86's baseline has no instruction for it.
inline float nearest_whole(float x) {
  constexpr float kNoFraction = 0x1.8p23F;
  return x + kNoFraction - kNoFraction;
}

}  // namespace rabbet::tune
