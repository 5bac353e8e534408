// The vector routines of recurrent layers.
#pragma once

#include "backend/cpu/simd/gemm.h"
#include "backend/cpu/simd/loops.h"

namespace rabbet::cpu {

constexpr float kNoClip = std::numeric_limits<float>::infinity();

// With a = clip(x + h r' + c * peephole), cut into its gates:
//   rnn    h = tanh(a)
//   lstm   gates i, o, f, g:  c = clip(sigmoid(f) c + sigmoid(i) tanh(g));  h = sigmoid(o) tanh(c)
//   gru    gates z, s, n:     h = (1 - sigmoid(z)) tanh(clip(n)) + sigmoid(z) h, where
//                             n = x_n + sigmoid(s) (h r_n' + bias), or x_n + (sigmoid(s) h) r_n'
struct CellStep {
  enum class Kind : uint8_t { rnn, lstm, gru, gru_reset_first } kind = Kind::rnn;
  int64_t size = 0;
  // For each `lanes` hidden units, for each element of h, for each gate: one vector. A GRU that
  // resets first has r_n apart, as the second.
  PackedFloats weights[2];
  const float* bias = nullptr;

  bool varied = false;   // Whether any of the following differs from its default.
  bool coupled = false;  // sigmoid(f) is 1 - sigmoid(i).
  bool hard = false;     // In place of each sigmoid stands clamp(a * slope + shift, 0, 1).
  float slope = 0, shift = 0;
  float clips[4] = {kNoClip, kNoClip, kNoClip, kNoClip}, cell_clip = kNoClip;
  const float* peepholes[4] = {};  // The output gate's sees the new c.
};

// Some rows of a batch at one time. Those of a state are whole vectors, `pitch` floats apart.
struct CellRows {
  int64_t rows, pitch, x_pitch, y_pitch;
  const float *x, *h, *c;
  float *next_h, *next_c;  // A GRU that resets first keeps the reset h in `next_c`.
  float* y;                // Gets the next h too.
  bool backward;           // The order in which the weights are read; it changes no result.
};

struct Cells {
  int64_t lanes;
  void (*step)(const CellStep& step, const CellRows& rows);
  // sums[n] = the sum over k of x[k] * weights[n][k], whose rows of int8 need no packing.
  void (*multiply)(const int16_t* x, Block weights, int64_t depth, int64_t columns, int32_t* sums);
};
RABBET_ROUTINES(Cells, cells)

}  // namespace rabbet::cpu
