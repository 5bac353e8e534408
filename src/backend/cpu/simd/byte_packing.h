// Packs a factor of bytes that is known only in a run, as byte_products.h wants it.
#pragma once

#include "backend/cpu/simd/loops.h"

namespace rabbet::cpu {

struct BytePack {
  Block from;  // Its columns are consecutive.
  int64_t depth, columns;
  int64_t group;  // 2 for pairs, and 4 for quads.
  uint8_t flip;   // Makes a byte unsigned.
  uint8_t zero;   // As an unsigned byte. For quads it is 128.
  // Both fill whole panels. The head gets ByteProduct's `b_zeros` for pairs, and `b_sums` for
  // quads.
  int8_t* weights;
  int32_t* head;
};

struct BytePacking {
  void (*pack)(const BytePack&);
};
RABBET_ROUTINES(BytePacking, byte_packing)

}  // namespace rabbet::cpu
