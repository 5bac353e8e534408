#pragma once

#include "backend/cpu/isa.h"

namespace rabbet::cpu {

struct Scores {
  // row = softmax(row * scale + mask), where `mask` may be null.
  void (*weigh)(float* row, int64_t size, float scale, const float* mask);
};
RABBET_ROUTINES(Scores, scores)

}  // namespace rabbet::cpu
