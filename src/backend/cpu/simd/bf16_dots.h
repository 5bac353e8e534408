// The product of bfloat16 in vector registers. An instruction of x86 adds two products to each sum,
// and one of Arm takes two rows by two columns, four deep.
#pragma once

#include "backend/cpu/simd/bf16_finish.h"
#include "backend/cpu/simd/neon_tiles.h"
#include "backend/cpu/simd/stream.h"
#include "base/shape.h"

#ifdef RABBET_BF16
HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {

// One panel of `b`. For each kBf16Terms, a tile fetches `ahead_step` bytes from `ahead` on.
struct DotPanel {
  const uint16_t* b;
  int64_t columns;
  const char* ahead;
  int64_t ahead_step;
};

#if HWY_ARCH_ARM
constexpr int kDotRows = 6, kDotColumns = kBf16Side;

// kRows by kBf16Side columns, from `lane` on. The product's last row stands in for those after it.
template <int kRows>
HWY_NOINLINE void square_tile(const Bf16Product& p, int64_t row, DotPanel& panel, int64_t lane,
                              float* to) {
  constexpr int kPairs = kRows / 2, kSquares = kBf16Side / 2;
  constexpr int64_t kGroupBytes = kBf16Group * sizeof(uint16_t);
  F squares[kPairs][kSquares];
  const std::byte* a[kRows];
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) a[i] = p.a[std::min(row + i, p.rows - 1)];
  RABBET_UNROLL
  for (int n = 0; n < kPairs * kSquares; ++n) squares[n / kSquares][n % kSquares] = hn::Zero(kF);
  const uint16_t* b[] = {panel.b + lane * kBf16Group};
  const int64_t other_tile = (panel.columns - kBf16Side) * kBf16Group;
  const int64_t ahead_step = std::min(panel.ahead_step, kLineBytes);
  const char* ahead = panel.ahead;
  const int32_t* next = p.offsets;
  const int64_t step = next != nullptr ? p.step : p.depth;
  for (int64_t left = p.depth; left > 0; left -= step) {
    int64_t at = next != nullptr ? *next++ * int64_t{sizeof(uint16_t)} : 0;
    const int64_t end = at + step / kBf16Group * kGroupBytes;
    do {
      fetch_line(ahead, ahead_step);
      RABBET_UNROLL
      for (int i = 0; i < kBf16Terms / kBf16Group; ++i) {
        add_squares<Factor::bfloats>(squares, a, at, b);
        advance<kGroupBytes>(at);
        b[0] += other_tile;
      }
    } while (at != end);
  }
  panel.ahead = ahead;
  RABBET_UNROLL
  for (int n = 0; n < kPairs * kSquares; n += 2) {
    const int i = n / kSquares, j = n % kSquares;
    swap_halves(squares[i][j], squares[i][j + 1]);
    float* corner = to + 2 * i * kBf16Panel + lane + j / 2 * kLanes;
    store(squares[i][j], corner);
    store(squares[i][j + 1], corner + kBf16Panel);
  }
}

// Up to two tiles of rows by one panel. Eight rows are four and four, since two wait for the loads.
HWY_INLINE void dot_panel(const Bf16Product& p, int64_t row, int64_t rows, DotPanel& panel,
                          Bf16Sums& block) {
  for (int64_t lane = 0; lane < panel.columns; lane += kBf16Side) {
    for (int64_t i = 0, height = 0; i < rows; i += height) {
      const int64_t left = round_up(rows - i, 2);
      height = left == 8 ? 4 : std::min<int64_t>(left, kDotRows);
      (height == kDotRows ? square_tile<kDotRows>
       : height == 4      ? square_tile<4>
                          : square_tile<2>)(p, row + i, panel, lane, block.sums[i]);
    }
  }
}

#else
// Sixteen sums hide the wait for each.
constexpr int kDotRows = 8, kDotVectors = 2, kDotColumns = kBf16Panel;

// kBf16Terms of each row, from `offset` on. A tile that is one vector wide has a second sum for
// every other pair.
template <int kWidth, int kRows>
HWY_INLINE void add_terms(F (&sums)[kRows][kDotVectors], const uint16_t* const (&a)[kRows],
                          int64_t offset, const uint16_t* b) {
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

// The last row of the product stands in for those after it.
template <int kRows, int kWidth>
HWY_NOINLINE void dot_tile(const Bf16Product& p, int64_t row, DotPanel& panel, float* to) {
  F sums[kRows][kDotVectors];
  const uint16_t* a[kRows];
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) {
    a[i] = reinterpret_cast<const uint16_t*>(p.a[std::min(row + i, p.rows - 1)]);
    RABBET_UNROLL
    for (F& sum : sums[i]) sum = hn::Zero(kF);
  }
  const int64_t width = kWidth * kBf16Lanes, lines = ceil_div(panel.ahead_step, kLineBytes);
  const uint16_t *b = panel.b, *const last = b + p.depth / 2 * width;
  const char* ahead = panel.ahead;
  for (const int32_t* next = p.offsets; b < last;) {
    int64_t offset = next != nullptr ? *next++ : 0;
    for (const int64_t end = offset + (next != nullptr ? p.step : p.depth); offset < end;
         offset += kBf16Terms, b += kBf16Terms / 2 * width) {
      for (int64_t i = 0; i < lines; ++i, ahead += kLineBytes) __builtin_prefetch(ahead, 0, 2);
      asm("" : "+r"(offset));  // One index for all rows.
      add_terms<kWidth>(sums, a, offset, b);
    }
  }
  panel.ahead = ahead;
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) {
    if (kWidth == 1) sums[i][0] += sums[i][1];
    RABBET_UNROLL
    for (int j = 0; j < kWidth; ++j) store(sums[i][j], to + i * kBf16Panel + j * kLanes);
  }
}

// Up to two tiles of rows by kWidth vectors.
template <int kWidth>
HWY_INLINE void dot_rows(const Bf16Product& p, int64_t row, int64_t rows, DotPanel& panel,
                         Bf16Sums& block) {
  for (int64_t i = 0; i < rows; i += kDotRows) {
    (rows - i > kDotRows / 2 ? dot_tile<kDotRows, kWidth>
     : rows - i > 1          ? dot_tile<kDotRows / 2, kWidth>
                             : dot_tile<1, kWidth>)(p, row + i, panel, block.sums[i]);
  }
}

HWY_INLINE void dot_panel(const Bf16Product& p, int64_t row, int64_t rows, DotPanel& panel,
                          Bf16Sums& block) {
  if (panel.columns == kBf16Panel) return dot_rows<kDotVectors>(p, row, rows, panel, block);
  dot_rows<1>(p, row, rows, panel, block);
}
#endif

inline void multiply_by_dots(const Bf16Product& p) {
  constexpr int64_t kRows = 2 * kBf16Side;
  uint8_t slots[kMostBf16Rows];
  for (int64_t i = 0; i < p.rows; ++i) slots[i] = static_cast<uint8_t>(i % kRows);
  Bf16Sums block;
  block.slots = slots;
  const int64_t passes = (p.rows + kDotRows - 1) / kDotRows * (kBf16Panel / kDotColumns);
  for (block.column = 0; block.column < p.columns; block.column += kBf16Panel) {
    const int64_t columns = p.columns - block.column > kBf16Side ? kBf16Panel : kBf16Side;
    const uint16_t* b = p.b + block.column * p.height;
    const int64_t distance = passes == 1 ? stream_ahead_bytes() : 2 * kBf16Panel * p.height;
    DotPanel panel{b, columns, reinterpret_cast<const char*>(b) + distance,
                   p.fetches ? ceil_div(kBf16Terms * kLineBytes, passes) : 0};
    for (int64_t row = 0; row < p.rows; row += kRows) {
      const int64_t rows = std::min(kRows, p.rows - row);
      dot_panel(p, row, rows, panel, block);
      finisher_of(p, block.column)(p, block, row, row + rows);
    }
  }
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
#endif
