// The product of bfloat16 in vector registers, by instructions that add two products to each sum.
#pragma once

#include "backend/cpu/simd/bf16_finish.h"

#ifdef RABBET_BF16
HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {

constexpr int kTileVectors = kBf16Side / kLanes;
// Sixteen sums hide the wait for each. NEON takes a panel in two halves.
constexpr int kDotRows = HWY_ARCH_ARM ? 4 : 8, kDotVectors = 16 / kDotRows;

// kBf16Terms of each row, from `offset` on. A row of `b` has `width` elements. A tile that is one
// vector wide has a second sum for every other pair.
#if HWY_ARCH_ARM
template <int kPair, int kRows>
HWY_INLINE void add_pairs(F (&sums)[kRows][kDotVectors], const Bf16s (&a)[kRows],
                          const uint16_t* b) {
  RABBET_UNROLL
  for (int j = 0; j < kDotVectors; ++j) {
    const Bf16s column = hn::LoadU(kBf16, b + j * kBf16Lanes);
    RABBET_UNROLL
    for (int i = 0; i < kRows; ++i) {
      F sum = sums[i][j];  // GCC keeps an array in memory if assembly writes to it.
      asm volatile(".arch armv8.2-a+bf16\n\tbfdot %0.4s, %2.8h, %1.2h[%c3]"
                   : "+w"(sum.raw)
                   : "w"(a[i].raw), "w"(column.raw), "i"(kPair));
      sums[i][j] = sum;
    }
  }
}

template <int kWidth, int kRows>
HWY_INLINE void add_terms(F (&sums)[kRows][kDotVectors], const uint16_t* const (&a)[kRows],
                          int64_t offset, const uint16_t* b, int64_t width) {
  Bf16s rows[kRows];
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) rows[i] = hn::LoadU(kBf16, a[i] + offset);
  add_pairs<0>(sums, rows, b);
  add_pairs<1>(sums, rows, b + width);
  add_pairs<2>(sums, rows, b + 2 * width);
  add_pairs<3>(sums, rows, b + 3 * width);
}
#else
template <int kWidth, int kRows>
HWY_INLINE void add_terms(F (&sums)[kRows][kDotVectors], const uint16_t* const (&a)[kRows],
                          int64_t offset, const uint16_t* b, int64_t /*width*/) {
  RABBET_UNROLL
  for (int k = 0; k < kBf16Terms / 2; ++k) {
    Bf16s columns[kWidth];
    RABBET_UNROLL
    for (int j = 0; j < kWidth; ++j)
      columns[j] = hn::LoadU(kBf16, b + (k * kWidth + j) * kBf16Lanes);
    RABBET_UNROLL
    for (int i = 0; i < kRows; ++i) {
      float bits = 0;
      std::memcpy(&bits, a[i] + offset + 2 * k, sizeof bits);
      const F pair = splat(bits);
      RABBET_UNROLL
      for (int j = 0; j < kWidth; ++j) {
        F& place = sums[i][(k * kWidth + j) % kDotVectors];
        F sum = place;  // GCC keeps an array in memory if assembly writes to it.
        asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(pair.raw), "v"(columns[j].raw));
        place = sum;
      }
    }
  }
}
#endif

// The panel `b` has rows of `width` elements. Each turn fetches `lines` from `ahead` on.
struct DotPanel {
  const uint16_t* b;
  int64_t width;
  const char* ahead;
  int64_t lines;
};

// The last row of the product stands in for those after it.
template <int kRows, int kWidth>
HWY_NOINLINE void dot_tile(const Bf16Product& p, int64_t row, DotPanel& panel, int64_t lane,
                           float* to) {
  constexpr int64_t kLineBytes = 64;
  F sums[kRows][kDotVectors];
  const uint16_t* a[kRows];
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) {
    a[i] = reinterpret_cast<const uint16_t*>(p.a[std::min(row + i, p.rows - 1)]);
    RABBET_UNROLL
    for (F& sum : sums[i]) sum = hn::Zero(kF);
  }
  const int64_t width = HWY_ARCH_ARM ? panel.width : kWidth * kBf16Lanes, lines = panel.lines;
  const uint16_t *b = panel.b + 2 * lane, *const last = b + p.depth / 2 * width;
  const char* ahead = panel.ahead;
  for (const int32_t* next = p.offsets; b < last;) {
    int64_t offset = next != nullptr ? *next++ : 0;
    for (const int64_t end = offset + (next != nullptr ? p.step : p.depth); offset < end;
         offset += kBf16Terms, b += kBf16Terms / 2 * width) {
      for (int64_t i = 0; i < lines; ++i, ahead += kLineBytes) __builtin_prefetch(ahead, 0, 2);
      asm("" : "+r"(offset));  // One index for all rows.
      add_terms<kWidth>(sums, a, offset, b, width);
    }
  }
  panel.ahead = ahead;
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) {
    if (kWidth == 1) sums[i][0] += sums[i][1];
    RABBET_UNROLL
    for (int j = 0; j < kWidth; ++j) store(sums[i][j], to + i * kBf16Panel + lane + j * kLanes);
  }
}

// Up to two tiles of rows by kWidth vectors, from `lane` on.
template <int kWidth>
HWY_INLINE void dot_rows(const Bf16Product& p, int64_t row, int64_t rows, DotPanel& panel,
                         int64_t lane, Bf16Sums& block) {
  for (int64_t i = 0; i < rows; i += kDotRows) {
    (rows - i > kDotRows / 2 ? dot_tile<kDotRows, kWidth>
     : rows - i > 1          ? dot_tile<kDotRows / 2, kWidth>
                             : dot_tile<1, kWidth>)(p, row + i, panel, lane, block.sums[i]);
  }
}

inline void multiply_by_dots(const Bf16Product& p) {
  constexpr int64_t kRows = 2 * kBf16Side, kColumns = kDotVectors * kLanes;
  uint8_t slots[kMostBf16Rows];
  for (int64_t i = 0; i < p.rows; ++i) slots[i] = static_cast<uint8_t>(i % kRows);
  Bf16Sums block;
  block.slots = slots;
  const int64_t passes = (p.rows + kDotRows - 1) / kDotRows * (kBf16Panel / kColumns);
  for (block.column = 0; block.column < p.columns; block.column += kBf16Panel) {
    const int64_t columns = p.columns - block.column > kBf16Side ? kBf16Panel : kBf16Side;
    const uint16_t* b = p.b + block.column * p.height;
    const int64_t distance = passes == 1 ? stream_ahead_bytes() : 2 * kBf16Panel * p.height;
    DotPanel panel{b, 2 * columns, reinterpret_cast<const char*>(b) + distance,
                   p.fetches ? (kBf16Terms + passes - 1) / passes : 0};
    for (int64_t row = 0; row < p.rows; row += kRows) {
      const int64_t rows = std::min(kRows, p.rows - row);
      for (int64_t lane = 0; lane < columns; lane += kColumns) {
        if (columns == kBf16Panel) {
          dot_rows<kDotVectors>(p, row, rows, panel, lane, block);
        } else {
          dot_rows<kTileVectors>(p, row, rows, panel, lane, block);
        }
      }
      finisher_of(p, block.column)(p, block, row, row + rows);
    }
  }
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
#endif
