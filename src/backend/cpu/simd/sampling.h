// Vector routines that pick rows of a matrix, or blend them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/isa.h"

namespace rabbet::cpu {

// `count` dense rows, of which row i is made of the rows indices[i * taps + t] of `x`.
struct Picks {
  const std::byte* x;
  int64_t pitch, row_bytes;
  const int32_t* indices;
  const float* weights;  // Laid out as the indices.
  int64_t count, taps;
};

// A byte stands for (byte - zero) * scale.
struct Decoding {
  float zero = 0, scale = 1;
};

struct Sampling {
  // With one tap, bytes are copied and need no alignment; with more, floats are blended.
  void (*pick)(const Picks& picks, std::byte* y);
  // y += weight * x, or without `add`, y = weight * x. The rows of y are dense.
  void (*accumulate)(float* y, const float* x, float weight, bool add, int64_t rows,
                     int64_t columns, int64_t pitch);
  template <class T>
  using Accumulate = void (*)(float* y, const T* x, float weight, bool add, int64_t rows,
                              int64_t columns, int64_t pitch, Decoding decoding);
  Accumulate<uint8_t> accumulate_u8;
  Accumulate<int8_t> accumulate_i8;
};
RABBET_ROUTINES(Sampling, sampling)

}  // namespace rabbet::cpu
