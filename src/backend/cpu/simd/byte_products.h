// The vector routines behind 8-bit products and depthwise windows. All sums are exact.
#pragma once

#include "backend/cpu/simd/loops.h"

namespace rabbet::cpu {

// What becomes of int32 sums while they are in registers. The arrays have an entry a column, in
// the order of `lane_of`, and fill whole panels.
struct Requantize {
  enum class To : uint8_t { sums, reals, bytes } to = To::sums;
  const int32_t* bias = nullptr;
  // reals: (sum + bias) * scale + shift
  // bytes: (clamp(round((sum + bias) * scale), low, high) + zero) ^ flip, which is within 0..255
  const float *scale = nullptr, *shift = nullptr;
  int16_t low = 0, high = 0, zero = 0;
  uint8_t flip = 0;

  int64_t size() const { return to == To::bytes ? 1 : 4; }
};

// A panel is two vectors of sums. They take turns at four columns each, which is the order that
// narrowing them undoes.
constexpr int64_t lane_of(int64_t column, int64_t panel) {
  const int64_t i = column % panel;
  return column - i + i / 4 % 2 * (panel / 2) + i / 8 * 4 + i % 4;
}

// Sums over `depth` groups, each of which is four bytes of a row of `a`:
// - pairs: two int16, with their zero point taken off. `b_zeros`, if any, has two a column.
// - quads: four bytes (see `quad_flip`), whose zero point `a_zero` is taken off through each
// column's `b_sums`.
// Or it is an octet: eight bytes, taken as those of quads are.
struct ByteProduct {
  int64_t rows, columns, depth;
  const std::byte* const* a;
  const int32_t* offsets;  // Of each group, in bytes.
  // Panels of [depth][column][group]. A last one of half the width or less is one vector, in the
  // columns' own order.
  const int8_t* b;
  const int16_t* b_zeros;
  const int32_t* b_sums;
  int32_t a_zero;
  std::byte* const* c;
  int64_t a_shift, c_shift;  // Bytes added to each address.
  int64_t first;             // The entry of the first column in the arrays.
  Requantize finish;
  int64_t run;         // So many groups at a time lie side by side.
  std::byte* scratch;  // For AMX: kAmxRows times `amx_pitch`.
};

constexpr int64_t kAmxRows = 32;
// AMX reads whole tiles, and so up to this far past the weights.
constexpr int64_t kAmxOverrun = 2048;
// A cache line to spare, and an odd number of them, which spreads the rows over the cache's sets.
constexpr int64_t amx_pitch(int64_t depth) { return (((depth + 15) / 16 + 1) | 1) * 64; }

struct ByteRoutines {
  int64_t panel;
  uint8_t quad_flip;  // 0x80 where quads are signed, and 0 where they are unsigned.
  using Multiply = void (*)(const ByteProduct&);
  Multiply multiply_pairs;
  Multiply multiply_pairs_by_dots;  // If `has_dot_products()`.
  Multiply multiply_quads;          // If `has_dot_products()`.
  Multiply multiply_octets;         // If `has_matrix_products()`.
  // For weights two of whose products cannot saturate 16 bits. It may be null.
  Multiply multiply_small_quads;
  Multiply multiply_amx;  // Of quads, if `has_amx()`.
  // Each channel alone, over pairs of int16 taps. There are two offsets a pair, and b is int16.
  Multiply depthwise;
  Multiply depthwise_by_dots;  // If `has_dot_products()`.
  // to = (from ^ flip) - zero as int16, or from ^ flip as bytes.
  void (*widen)(Block to, Block from, int64_t rows, int64_t columns, uint8_t flip, int16_t zero);
  void (*flip)(Block to, Block from, int64_t rows, int64_t columns, uint8_t flip);
};
RABBET_ROUTINES(ByteRoutines, byte_routines)

}  // namespace rabbet::cpu
