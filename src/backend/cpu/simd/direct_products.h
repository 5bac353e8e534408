// Matrix products of float32, float64 and 32- or 64-bit integers, on factors where they lie.
#pragma once

#include <cstddef>

#include "backend/cpu/isa.h"
#include "base/dtype.h"

namespace rabbet::cpu {

// c[n][i][j] = sum over k of a[n][i][k] * b[n][k][j], or with `adds` c gains that. Integers wrap.
struct DirectProduct {
  // The steps are in bytes. Those of a and c from one column to the next are an element's size.
  struct Matrices {
    std::byte* data;
    int64_t batch_step, row_step, column_step;
  };
  int64_t batches, rows, columns, depth;
  Matrices a, b, c;
  bool adds;
};

// A second factor of no more rows, which are one vector each, is thin: it has a loop of its own.
constexpr int64_t kThinDepth = 16;

struct DirectRoutines {
  using Multiply = void (*)(const DirectProduct&);
  int64_t lanes, panel;  // In elements.
  // Vectors lie along b's rows. Its `column_step` goes from one panel of columns to the next.
  Multiply by_tiles;
  // Vectors lie along the depth, so b's `row_step` is an element's size.
  Multiply by_dots;
};

struct DirectProducts {
  // Null for other types.
  const DirectRoutines* (*find)(DType dtype);
};
RABBET_ROUTINES(DirectProducts, direct_products)

}  // namespace rabbet::cpu
