// The product of quads on AMX, 32 rows by a panel at a time. A tile register holds 16 vectors.
// Tiles 0 to 3 are the sums; 4 and 5 hold 16 rows of `a` each, and 6 and 7 the halves of the panel,
// all 16 groups deep. The weights are packed as for the vector tiles.
#pragma once

#include "backend/cpu/simd/amx.h"
#include "backend/cpu/simd/byte_finish.h"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA::amx {

static_assert(kAmxRows == 2 * kSide);

// A tile's rows must lie evenly apart, so each row's runs are copied together. The zeros after them
// cancel the weights that the last tile reads past the panel.
inline void line_up(const ByteProduct& product, int64_t row, int64_t rows) {
  constexpr hn::ScalableTag<uint8_t> kD;
  const int64_t depth = product.depth, run = product.run, pitch = amx_pitch(depth);
  const int64_t whole = (4 * run - 1) / kBytes * kBytes, rest = 4 * run - whole;
  for (int64_t i = 0; i < rows; ++i) {
    const auto* a = reinterpret_cast<const uint8_t*>(product.a[row + i] + product.a_shift);
    auto* to = reinterpret_cast<uint8_t*>(product.scratch + i * pitch);
    const int32_t* const offsets = product.offsets;
    for (int64_t group = 0; group < depth; group += run, to += 4 * run) {
      const uint8_t* from = a + offsets[group];
      for (int64_t k = 0; k < whole; k += kBytes) hn::StoreU(hn::LoadU(kD, from + k), kD, to + k);
      hn::StoreU(load_first(kD, from + whole, rest), kD, to + whole);
    }
    if (depth % kSide != 0) hn::StoreU(hn::Zero(kD), kD, to);
  }
}

// `tall` and `wide` tell whether the second 16 rows and columns exist.
HWY_INLINE void sum(const ByteProduct& product, int64_t column, bool tall, bool wide) {
  const int64_t a_pitch = amx_pitch(product.depth), b_pitch = wide ? 2 * kBytes : kBytes;
  const std::byte *a = product.scratch, *const end = a + 4 * product.depth;
  clear<0>();
  clear<1>();
  clear<2>();
  clear<3>();
  for (const int8_t* b = product.b + 4 * column * product.depth; a < end;
       a += kBytes, b += kSide * b_pitch) {
    load<4>(a, a_pitch);
    load<6>(b, b_pitch);
    accumulate<0, 4, 6>();
    if (wide) {
      load<7>(b + kBytes, b_pitch);
      accumulate<1, 4, 7>();
    }
    if (tall) {
      load<5>(a + kSide * a_pitch, a_pitch);
      accumulate<2, 5, 6>();
    }
    if (tall && wide) accumulate<3, 5, 7>();
  }
}

using Sums = int32_t[kAmxRows][kBytePanel];

template <int kVectors>
HWY_NOINLINE void finish_rows(const ByteProduct& product, const Sums& sums, int64_t row,
                              int64_t rows, int64_t column) {
  const Requantize finish = product.finish;
  const int64_t first = product.first + column, columns = product.columns - column;
  const int64_t shift = product.c_shift + column * finish.size();
  std::byte* const* c = product.c + row;
  I start[kVectors];
  RABBET_UNROLL
  for (int v = 0; v < kVectors; ++v) start[v] = initial_sums<true>(product, first + v * kLanes);
  for (int64_t i = 0; i < rows; ++i) {
    I tile[1][kVectors];
    RABBET_UNROLL
    for (int v = 0; v < kVectors; ++v) tile[0][v] = start[v] + hn::Load(kI, sums[i] + v * kLanes);
    finish_tile(finish, first, tile, c + i, shift, columns);
  }
}

inline void multiply(const ByteProduct& product) {
  HWY_ALIGN Sums sums;
  static constexpr Configuration kWholeTiles;
  configure(kWholeTiles);
  for (int64_t row = 0; row < product.rows; row += kAmxRows) {
    const int64_t rows = std::min(kAmxRows, product.rows - row);
    const auto wide = [&](int64_t column) { return product.columns - column > kLanes; };
    line_up(product, row, rows);
    sum(product, 0, rows > kSide, wide(0));
    for (int64_t column = 0; column < product.columns; column += kBytePanel) {
      store<0>(sums[0], sizeof sums[0]);
      store<1>(sums[0] + kLanes, sizeof sums[0]);
      store<2>(sums[kSide], sizeof sums[0]);
      store<3>(sums[kSide] + kLanes, sizeof sums[0]);
      // The tiles work on the next panel while the vectors finish this one.
      if (const int64_t next = column + kBytePanel; next < product.columns)
        sum(product, next, rows > kSide, wide(next));
      (wide(column) ? finish_rows<2> : finish_rows<1>)(product, sums, row, rows, column);
    }
  }
  release();
}

}  // namespace rabbet::cpu::RABBET_ISA::amx
HWY_AFTER_NAMESPACE();
#endif
