// The second factor of a product, packed as gemm.h wants it.
#pragma once

#include "backend/cpu/kernel.h"
#include "backend/cpu/simd/gemm.h"
#include "backend/cpu/simd/loops.h"

namespace rabbet::cpu {

// The addresses of a block's rows lie on the stack. Each block reads all the filters, so large ones
// want at least the second number of rows.
constexpr int64_t kMostBlockRows = 22 * kTileRows, kLeastBlockRows = 9 * kTileRows;

// Where columns are neighbours, all panels take so many rows before the next are read.
constexpr int64_t kRowsPackedAtOnce = 16;

// The elements that `columns` take.
int64_t packed_size(int64_t depth, int64_t columns);

// Packs a block of `depth` rows and `columns` columns, at any alignment. Elements have `size`
// bytes.
void pack_panels(void* to, Block from, int64_t depth, int64_t columns,
                 int64_t size = sizeof(float));

struct FilterOrder {
  int64_t groups = 1, panel = gemm().panel;
  // The depth runs over the channels and then the window, not the other way.
  bool channels_outside = false;
  bool is_factor = false;  // They lie as a MatMul's do, [..., C, O].
  bool paired = false;     // They are balanced, as paired_filters.h says.
};
// Packs filters[O, ..., C], each times its `scale`, group after group. Those that were halves
// stay so, unless they are tiny.
PackedFloats pack_filters(const Site& site, const Constant& filters, const Constant& scale,
                          FilterOrder order);

// The bytes of one element of these filters, or of a run's second factor if they are empty.
int64_t packed_element_bytes(const Constant& filters);
// The scratch for FloatProduct::widened, in a product of so many rows; 0 if it does better without.
int64_t widened_bytes(const Stage& stage, int64_t element_bytes, int64_t rows, int64_t depth,
                      int64_t columns);

}  // namespace rabbet::cpu
