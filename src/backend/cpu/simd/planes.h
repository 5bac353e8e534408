// Windows over planes of one channel each, with vectors along the row. A plane is one flat run of
// floats, in which each tap of the window lies at a fixed offset.
#pragma once

#include <span>

#include "backend/cpu/simd/loops.h"

namespace rabbet::cpu {

// Unless they take a width, routines go on to a multiple of so many elements.
constexpr int64_t kPlaneTile = 64;

// y[filter.plane + i] = bias + sum over taps of x[tap.input + i] * w[filter.weights + tap.weight]
struct Weighing {
  struct Tap {
    int32_t input, weight;
    bool operator==(const Tap&) const = default;
  };
  struct Filter {
    int64_t weights, plane, bias;
  };
  std::span<const Tap> taps;
  std::span<const Filter> filters;
  const float *x, *w;
  const float* biases;  // It may be null.
  float* y;
  int64_t count;
  // x and w are differences of bytes, and the biases and y are int32. The sums are exact.
  bool whole;
};

// Each of `rows` is divided by a number of its own times one for each column.
struct Division {
  float* y;
  int64_t pitch, rows, width;
  const float *by_row, *by_column;
  bool rounds;  // Half away from zero.
};

// y[i] = sum over taps of weight * x[index]; with one tap, a copy. The tables have a row for each
// vector of y and each tap.
struct Shuffle {
  struct Span {
    int32_t first, last;  // Of a row's indices.
  };
  int32_t* indices;
  float* weights;
  Span* spans;
  int64_t taps, unit;     // The second is 4 bytes, or with one tap perhaps 1. The rest count units.
  int64_t count;          // Of y.
  int64_t start, length;  // The part of a line that x is. At least a vector of it is read.
};

struct PlaneRoutines {
  int64_t lanes;
  void (*weigh)(const Weighing&);
  // y[i] = the maximum, or the sum, of x[offset + i]. y may be x.
  using Fold = void (*)(float* y, const float* x, std::span<const int32_t> offsets, int64_t count);
  Fold max, sum;
  void (*divide)(const Division&);
  // Between woven[i * ways + way] and planes[way * pitch + i].
  void (*unweave)(float* planes, int64_t pitch, const float* woven, int64_t ways, int64_t count);
  void (*weave)(const float* planes, int64_t pitch, float* woven, int64_t ways, int64_t count);
  // to = from - zero, from i8, u8 or i16 to floats. The columns of `to` are consecutive.
  void (*widen)(Block to, Block from, int64_t rows, int64_t width, DType dtype, int32_t zero);
  void (*shuffle)(const Shuffle&, const std::byte* x, std::byte* y);
};
RABBET_ROUTINES(PlaneRoutines, plane_routines)

}  // namespace rabbet::cpu
