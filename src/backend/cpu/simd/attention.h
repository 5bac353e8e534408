// The vector routines between the two products of attention.
#pragma once

#include "backend/cpu/isa.h"

namespace rabbet::cpu {

// What makes x = (choice ? product : 0) * scale + mask of a product. The last two may be null.
struct ScoreMask {
  float scale;
  const float* mask;
  const uint8_t* choice;
};

struct Scores {
  // row = exp(x - max x), where minus infinity is added from `seen` on. Gives 1 / the sum of that,
  // or 0 if nothing is seen. The row has room for a whole last vector.
  float (*weigh)(float* row, int64_t seen, int64_t size, const ScoreMask& masking);
  // rows[i] *= factors[i]
  void (*scale)(float* const* rows, int64_t count, int64_t size, const float* factors);
};
RABBET_ROUTINES(Scores, scores)

}  // namespace rabbet::cpu
