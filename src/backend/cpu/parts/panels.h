// The second factor of a product, packed as gemm.h wants it.
#pragma once

#include "backend/cpu/kernel.h"
#include "backend/cpu/simd/gemm.h"
#include "backend/cpu/simd/loops.h"

namespace rabbet::cpu {

// The floats that `columns` take.
int64_t packed_size(int64_t depth, int64_t columns);

// Packs a block of `depth` rows and `columns` columns, at any alignment.
void pack_panels(float* to, Block from, int64_t depth, int64_t columns);

struct FilterOrder {
  int64_t groups = 1, panel = gemm().panel;
  // The depth runs over the channels and then the window, not the other way.
  bool channels_outside = false;
};
// Packs filters[O, ..., C], each times its `scale`, group after group.
const float* pack_filters(const Site& site, const Constant& filters, const Constant& scale,
                          FilterOrder order);

}  // namespace rabbet::cpu
