// Some output lines of a window that treats each channel alone.
#pragma once

#include <span>

#include "backend/cpu/simd/gemm.h"

namespace rabbet::cpu {

// So many neighbouring pixels are computed at once, each in a register.
constexpr int kSlidePixels = 8;

struct SlideLine {
  // The input lines under the window that are not padding, and each one's weights [size][channels].
  const float* const* inputs;
  const float* const* weights;
  int64_t count;
  int64_t divisor;  // Of an average; see `Slide::after`.
  float* out;       // Of pixel `Slide::first`.
};

struct Slide {
  std::span<const SlideLine> lines;
  int64_t shift, out_shift;        // Added to each address of an input, and of an output.
  int64_t width, pitch, channels;  // Of the input; pitches count floats from pixel to pixel.
  int64_t size, stride, dilation, before;
  int64_t first, end;  // The output pixels to compute.
  int64_t out_pitch;
  std::span<const float> cold_weights;  // All of them, if they should be asked for ahead.
  Finish finish;
  // An average divides by its line's divisor, times the taps of a line within
  // [-before, width + after), or, if this is negative, within the input.
  int64_t after;
};

struct Slides {
  void (*depthwise)(const Slide&);
  void (*max)(const Slide&);
  void (*average)(const Slide&);
};
RABBET_ROUTINES(Slides, slides)

}  // namespace rabbet::cpu
