#include "backend/cpu/simd/turned_products.h"

#include "backend/cpu/simd/tile.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

using TurnedFactor = TurnedProduct::Factor;

// With tiles of this height and of the full one, any even number of rows but two is covered.
constexpr int kLowRows = 4;
// So few rows read a panel too seldom to pay for packing it.
constexpr int64_t kMostRowsInPlace = 4 * kTileRows;
constexpr int64_t kFloatsOfLine = 16;

// Some columns of a factor to fetch. A tile takes one cache line from each of half of its rows.
class Strips {
 public:
  HWY_INLINE Strips(TurnedFactor factor, int64_t columns, int64_t depth)
      : factor_(factor),
        half_(depth / 2 * factor.pitch),
        count_(factor.data != nullptr ? (columns + kFloatsOfLine - 1) / kFloatsOfLine * 2 : 0) {}

  HWY_INLINE bool is_empty() const { return taken_ == count_; }
  HWY_INLINE TurnedFactor take() {
    const int64_t strip = taken_++;
    return {factor_.data + (strip >> 1) * kFloatsOfLine + (strip & 1) * half_, factor_.pitch};
  }

 private:
  TurnedFactor factor_;
  int64_t half_, count_, taken_ = 0;
};

struct TurnedTile {
  TurnedFactor a, b, ahead;
  float* c;
};

template <int kRows, int kWidth>
HWY_NOINLINE void turned_tile(const TurnedProduct& p, const TurnedTile& tile) {
  F sums[kRows][kWidth];
  for_each_sum(sums, [](F& sum, int, int) RABBET_INLINE_LAMBDA { sum = hn::Zero(kF); });
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) __builtin_prefetch(tile.c + i * p.pitch, 0, 2);
  const float *a = tile.a.data, *b = tile.b.data, *ahead = tile.ahead.data;
  const int64_t a_pitch = tile.a.pitch, b_pitch = tile.b.pitch, ahead_pitch = tile.ahead.pitch;
  int64_t left = p.depth, ahead_step = 0;
  do {
    __builtin_prefetch(ahead, 0, 2);
    ahead += ahead_step;
    ahead_step ^= ahead_pitch;  // Memory could not give a line for each step.
    F row[kWidth];
    RABBET_UNROLL
    for (int j = 0; j < kWidth; ++j) row[j] = load(b + j * kLanes);
    RABBET_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const float value = a[i];
      RABBET_UNROLL
      for (int j = 0; j < kWidth; ++j) {
        F sum = sums[i][j];  // GCC keeps an array in memory if assembly writes to it.
        add_product(sum, value, row[j]);
        sums[i][j] = sum;
      }
    }
    a += a_pitch;
    b += b_pitch;
  } while (--left != 0);
  float* const c = tile.c;
  const int64_t pitch = p.pitch;
  if (p.adds) {
    for_each_sum(sums, [&](F& sum, int i, int j)
                           RABBET_INLINE_LAMBDA { sum += load(c + i * pitch + j * kLanes); });
  }
  for_each_sum(sums, [&](F& sum, int i, int j)
                         RABBET_INLINE_LAMBDA { store(sum, c + i * pitch + j * kLanes); });
}

template <int kWidth = kVectors>
HWY_INLINE void multiply_tile(const TurnedProduct& p, const TurnedTile& tile, int64_t rows,
                              int64_t width) {
  if constexpr (kWidth > 1) {
    if (width < kWidth) return multiply_tile<kWidth - 1>(p, tile, rows, width);
  }
  rows == kTileRows ? turned_tile<kTileRows, kWidth>(p, tile)
                    : turned_tile<kLowRows, kWidth>(p, tile);
}

HWY_INLINE TurnedFactor pack_panel(const TurnedProduct& p, const float* from, int64_t columns) {
  float* to = p.panel;
  const int64_t pitch = p.b.pitch;
  for (int64_t left = p.depth; left > 0; --left, from += pitch, to += kPanel) {
    if (HWY_LIKELY(columns == kPanel)) {
      RABBET_UNROLL
      for (int j = 0; j < kPanel; j += kLanes) store(load(from + j), to + j);
    } else {
      for (int64_t j = 0; j < columns; j += kLanes) store(load(from + j, columns - j), to + j);
    }
  }
  return {p.panel, kPanel};
}

void multiply_turned(const TurnedProduct& p) {
  Strips next_a(p.next_a, p.rows, p.depth);
  for (int64_t column = 0; column < p.columns; column += kPanel) {
    const int64_t columns = std::min(kPanel, p.columns - column),
                  rest = p.columns - column - kPanel;
    const int64_t width = (columns + kLanes - 1) / kLanes;
    TurnedTile tile{p.a, {p.b.data + column, p.b.pitch}, {}, p.c + column};
    Strips next_b(rest > 0 ? TurnedFactor{tile.b.data + kPanel, p.b.pitch} : p.next_b,
                  std::min(kPanel, rest > 0 ? rest : p.columns), p.depth);
    if (p.panel != nullptr && (p.rows > kMostRowsInPlace || columns % kLanes != 0))
      tile.b = pack_panel(p, tile.b.data, columns);
    for (int64_t left = p.rows, rows = 0; left > 0; left -= rows) {
      tile.ahead = !next_b.is_empty()   ? next_b.take()
                   : !next_a.is_empty() ? next_a.take()
                                        : TurnedFactor{tile.b.data, 0};
      if (left >= kLowRows) {
        rows = left < kTileRows || left / 2 == kLowRows ? kLowRows : kTileRows;
        multiply_tile(p, tile, rows, width);
      } else {
        rows = 1;
        TurnedTile one = tile;
        for (int64_t j = 0; j < width; ++j, one.b.data += kLanes, one.c += kLanes)
          turned_tile<1, 1>(p, one);
      }
      tile.a.data += rows;
      tile.c += rows * p.pitch;
    }
  }
}

}  // namespace

const TurnedProducts kTurnedProducts{.multiply = multiply_turned};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
