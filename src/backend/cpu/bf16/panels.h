// The second factor of a product of bfloat16, packed as bf16_products.h wants it.
#pragma once

#include "backend/cpu/kernel.h"
#include "backend/cpu/simd/bf16_products.h"

namespace rabbet::cpu {

// The rows of a panel: whole steps, or one short step.
inline int64_t bf16_height(int64_t depth) {
  return round_up(std::max<int64_t>(depth, 1), depth < kBf16Step ? kBf16Terms : kBf16Step);
}
// The elements that `columns` take.
inline int64_t bf16_packed_size(int64_t depth, int64_t columns) {
  return bf16_height(depth) * round_up(columns, kBf16Side);
}
// The bytes from one lined-up row of a first factor to the next. An odd number of cache lines keeps
// a tile's rows out of each other's sets.
inline int64_t bf16_pitch(int64_t depth) {
  const int64_t lines = ceil_div(bf16_height(depth), kBf16Step);
  return (lines > 2 ? lines | 1 : lines) * 2 * kBf16Step;
}
// Room for so many lined-up rows, and for what is read and written past them.
inline int64_t bf16_lined_bytes(int64_t rows, int64_t depth) {
  return round_up(rows, kBf16Side) * bf16_pitch(depth) + kAlignment;
}
// The depth that the kernel runs through.
inline int64_t bf16_depth(int64_t depth) {
  return has_amx() ? bf16_height(depth) : round_up(depth, kBf16Terms);
}

// Packs a block of bfloat16 with `depth` rows, zeros included. Its rows or its columns must be
// consecutive.
void pack_bf16_panels(uint16_t* to, Block from, int64_t depth, int64_t columns);

// c = a b, for one or two tiles of rows of float32 or bfloat16, which are lined up in `room`.
void multiply_bf16_rows(Bf16Rows a, const uint16_t* b, int64_t columns, float* const* c,
                        std::byte* room);

// Packs filters[O, ..., C] of bfloat16, group after group. A factor lies as [..., C, O].
// Zeros fill C up to `channels`.
const uint16_t* pack_bf16_filters(const Site& site, const Constant& filters, int64_t groups,
                                  bool is_factor, int64_t channels);

}  // namespace rabbet::cpu
