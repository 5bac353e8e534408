// Products that sum over the rows of both factors, as the gradients of weights do.
#pragma once

#include "backend/cpu/isa.h"

namespace rabbet::cpu {

// c[i][j] = sum over k of a[k][i] * b[k][j], in that order, or with `adds` c gains that. The rows
// of c have room for whole vectors, and the depth is not 0.
struct TurnedProduct {
  struct Factor {
    const float* data = nullptr;
    int64_t pitch = 0;
  };
  int64_t rows, columns, depth;
  Factor a, b;
  float* c;
  int64_t pitch;
  bool adds;
  float* panel;           // Room for [depth][Gemm::panel]. Without it, b is whole vectors wide.
  Factor next_a, next_b;  // Those of the next product, to be fetched meanwhile, if any.
};

struct TurnedProducts {
  void (*multiply)(const TurnedProduct&);
};
RABBET_ROUTINES(TurnedProducts, turned_products)

}  // namespace rabbet::cpu
