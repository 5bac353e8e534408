// One output line of a window that treats each channel alone.
#pragma once

#include "backend/cpu/simd/gemm.h"

namespace rabbet::cpu {

// So many neighbouring pixels are computed at once, each in a register.
constexpr int kSlidePixels = 8;

struct Slide {
  // The input lines under the window that are not padding, and each one's weights [size][channels].
  const float* const* lines;
  const float* const* weights;
  int64_t line_count, shift;       // The second is added to each line's address.
  int64_t width, pitch, channels;  // Of the input; pitches count floats from pixel to pixel.
  int64_t size, stride, dilation, before;
  int64_t first, end;  // The output pixels to compute.
  float* out;          // Of pixel `first`.
  int64_t out_pitch;
  Finish finish;
  // An average divides by this, times the taps of a line within [-before, width + after), or, if
  // `after` is negative, within the input.
  int64_t line_divisor, after;
};

struct Slides {
  void (*depthwise)(const Slide&);
  void (*max)(const Slide&);
  void (*average)(const Slide&);
};
RABBET_ROUTINES(Slides, slides)

}  // namespace rabbet::cpu
