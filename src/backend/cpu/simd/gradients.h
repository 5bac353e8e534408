// The vector routines of the gradients that are no matrix products.
#pragma once

#include "backend/cpu/simd/attention.h"

namespace rabbet::cpu {

// sums[t][c] = sum over p of x[t][offsets[p] + c] * dy[p * pitch + c], or with `adds` they gain
// that. x and the sums have room for a whole last vector.
struct DepthwiseSums {
  int64_t pixels, taps, channels;
  const float* const* x;
  const int32_t* offsets;
  const float* dy;
  int64_t pitch;
  float* const* sums;
  bool adds;
};

// The channels of one pixel under a window, and of its gradient.
struct PoolTap {
  const float* x;
  float* sum;
};

struct Gradients {
  void (*depthwise)(const DepthwiseSums&);
  // Adds each channel of dy to the sum of the tap that has the first maximum, or the first NaN.
  void (*to_maximum)(const PoolTap* taps, int64_t count, const float* dy, int64_t channels);
  // Multiplies what Scores::weigh has left by the `share` that it gave, and turns the gradient by
  // those weights into that by the products. Both rows have room for a whole last vector.
  void (*softmax)(float* weights, float* slopes, int64_t size, float share, const ScoreMask&);
};
RABBET_ROUTINES(Gradients, gradients)

}  // namespace rabbet::cpu
