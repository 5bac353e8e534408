// One output line of a pool of maxima over bfloat16.
#pragma once

#include "backend/cpu/isa.h"

namespace rabbet::cpu {

// The most pixels that a window may reach across.
constexpr int64_t kBf16PoolReach = 64;

// Pitches count elements from pixel to pixel.
struct Bf16PoolLine {
  const uint16_t* const* lines;  // Those under the window that are not padding.
  int64_t line_count, width, pitch, channels;
  int64_t size, stride, before;
  uint16_t* out;
  int64_t out_width, out_pitch;
};

struct Bf16Pools {
  void (*max)(const Bf16PoolLine&);
};
RABBET_ROUTINES(Bf16Pools, bf16_pools)

}  // namespace rabbet::cpu
