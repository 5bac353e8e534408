// The second factor of a product, packed as gemm.h wants it.
#pragma once

#include "backend/cpu/kernel.h"
#include "backend/cpu/loops.h"

namespace rabbet::cpu {

// The floats that `columns` take.
int64_t packed_size(int64_t depth, int64_t columns);

// Packs a block of `depth` rows and `columns` columns, at any alignment.
void pack_panels(float* to, Block from, int64_t depth, int64_t columns);

// Packs filters[O, ..., C], each times its `scale`, group after group. The depth runs over the
// window and then the channels, or with `channels_outside` the other way.
const float* pack_filters(const Site& site, const Constant& filters, const Constant& scale,
                          int64_t groups, bool channels_outside = false);

}  // namespace rabbet::cpu
