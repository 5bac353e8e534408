#pragma once

#include "backend/cpu/isa.h"

namespace rabbet::cpu {

struct Scores {
  // With x = row * scale + mask, row = exp(x - max x). Gives 1 / the sum of that, or 0 for no
  // elements. `mask` may be null, and the row has room for a whole last vector.
  float (*weigh)(float* row, int64_t size, float scale, const float* mask);
  // rows[i] *= factors[i]
  void (*scale)(float* const* rows, int64_t count, int64_t size, const float* factors);
};
RABBET_ROUTINES(Scores, scores)

}  // namespace rabbet::cpu
