// The vector routines behind 8-bit pools, extremes and Maps.
#pragma once

#include "backend/cpu/simd/loops.h"

namespace rabbet::cpu {

// Neighbouring output pixels of a pool, whose windows have the same taps.
struct BytePool {
  const std::byte* const* lines;
  int64_t line_count, first, taps, step;  // Along a line; `first` and `step` count bytes.
  int64_t channels, divisor;
  uint8_t flip;  // 0x80 for signed bytes.
  std::byte* out;
  int64_t pixels, stride, out_step;  // The last two are bytes from one pixel to the next.
};

// out = round(clamp((decode(a) op decode(b)) * out.scale)) + out.zero, which rounds as the program
// does. Bytes are made unsigned by their `flip`, and the zero points are moved alike.
struct BytePair {
  struct Code {
    float zero = 0, scale = 1;
    uint8_t flip = 0;
  } a, b, out;
  float low, high;  // They keep the result within 0..255.
  bool multiplies = false;
  bool divides = false;  // By out.scale.
};

struct ByteLoops {
  void (*max)(const BytePool&);
  void (*average)(const BytePool&);
  // Where each row has its extreme. A row fills a vector of floats, and is shorter than 2^23.
  void (*find_in_rows)(bool largest, bool last, uint8_t flip, Block x, int64_t rows,
                       int64_t columns, int64_t* positions);
  // Raises its total to the largest byte of each row, or column. Bytes rank as x ^ order does.
  void (*fold_rows)(uint8_t order, Block x, int64_t rows, int64_t columns, std::byte* totals);
  void (*fold_columns)(uint8_t order, Block x, int64_t rows, int64_t columns, std::byte* totals);
  // The last block is a table of 256 bytes, or a BytePair.
  Loop look_up, pair;
};
RABBET_ROUTINES(ByteLoops, byte_loops)

}  // namespace rabbet::cpu
