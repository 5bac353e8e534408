// The vector routine of a recurrent layer.
#pragma once

#include "backend/cpu/simd/gemm.h"
#include "ir/primitives.h"

namespace rabbet::cpu {

// Some rows of a batch, at one time.
struct CellRows {
  float* data;
  int64_t pitch;
};

struct CellStep {
  int64_t rows, size;
  // For each `lanes` hidden units, for each element of h, for each gate: one vector.
  PackedFloats weights;
  const float* bias;
  CellRows x, h, next_h;
  CellRows c, next_c;  // A gru that resets first keeps z in `c`, and the reset h in `next_c`.
  bool backward;       // The order in which the weights are read; it changes no result.
};

struct Cells {
  int64_t lanes;
  void (*step)(const Recurrent& op, const CellStep& step);
};
RABBET_ROUTINES(Cells, cells)

}  // namespace rabbet::cpu
