#include "backend/cpu/simd/gemm.h"

#include <utility>

#include "backend/cpu/simd/math.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// The sums, one row of b and one broadcast of a fill the registers.
constexpr int kVectors = kRegisters == 32 ? 4 : 2;
constexpr int64_t kPanel = kVectors * kLanes;

// A long sum is made in pieces of this depth, so that most products are added to something small.
constexpr int64_t kDepthPiece = 192;
// A sum so long hides the wait for its place.
constexpr int64_t kLeastPrefetchDepth = 96;
// A tile of more sums hides the loop's own instructions, and with two steps GCC would spill them.
constexpr int kMostSumsForTwoSteps = 20;
// Fetching ahead skips no cache line.
constexpr int64_t kMostAheadStep = 64;

struct TilePosition {
  int64_t row, column;
  float* earlier;  // A tile's sums over the pieces so far.
  const char* ahead;
  int64_t ahead_step;  // For each two steps along the depth.
  int64_t k = 0;
};

// One step along the depth, which `b` follows.
template <int kRows, int kWidth>
HWY_INLINE void step_sums(F (&sums)[kRows][kWidth], const float* const (&a)[kRows], int64_t offset,
                          const float*& b, int64_t height) {
  F row[kWidth];
  RABBET_UNROLL
  for (int j = 0; j < kWidth; ++j)
    row[j] = load(b + j / kVectors * kPanel * height + j % kVectors * kLanes);
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const float value = a[i][offset];
    RABBET_UNROLL
    for (int j = 0; j < kWidth; ++j) {
      F sum = sums[i][j];  // GCC keeps an array in memory if assembly writes to it.
      add_product(sum, value, row[j]);
      sums[i][j] = sum;
    }
  }
  b += (kWidth < kVectors ? kWidth : kVectors) * kLanes;
}

// One piece of kRows by kWidth vectors. A single row spans several panels, to have enough sums in
// flight.
template <int kRows, int kWidth, bool kIndexed, bool kLong>
HWY_INLINE void tile(const FloatProduct& p, TilePosition& at) {
  constexpr int kStride = std::min(kWidth, kVectors) * kLanes;
  const int64_t depth = p.depth;
  const int64_t height = p.b_before + depth + p.b_after;
  const int64_t first = kLong ? at.k : 0;
  const int64_t end = kLong ? std::min(depth, first + kDepthPiece) : depth;
  const float* b = p.b + at.column * height + (p.b_before + first) * kStride;
  const int64_t shift = p.c_shift + at.column;
  const float* bias = first == 0 ? p.finish.bias : nullptr;
  const float* a[kRows];
  F sums[kRows][kWidth];
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) {
    a[i] = p.a[at.row + i] + p.a_shift;
    RABBET_UNROLL
    for (int j = 0; j < kWidth; ++j) {
      sums[i][j] = bias != nullptr ? load(bias + at.column + j * kLanes) : hn::Zero(kF);
    }
  }
  if (kRows > 1 && depth >= kLeastPrefetchDepth && first == 0) {
    RABBET_UNROLL
    for (int i = 0; i < kRows; ++i) {
      __builtin_prefetch(p.c[at.row + i] + shift, 0, 2);
      if (p.residual != nullptr) __builtin_prefetch(p.residual[at.row + i] + shift, 0, 2);
    }
  }
  const char* ahead = at.ahead;
  constexpr int kSteps = kRows * kWidth > kMostSumsForTwoSteps ? 1 : 2;
  const int64_t ahead_step = (at.ahead_step * kSteps + 1) / 2;
  int64_t k = first;
  for (; k + kSteps <= end; k += kSteps, ahead += ahead_step) {
    if (kWidth <= kVectors) __builtin_prefetch(ahead, 0, 2);
    step_sums(sums, a, kIndexed ? p.offsets[k] : k, b, height);
    if (kSteps == 2) step_sums(sums, a, kIndexed ? p.offsets[k + 1] : k + 1, b, height);
  }
  if (kSteps == 2 && k < end) step_sums(sums, a, kIndexed ? p.offsets[k] : k, b, height);
  at.ahead = ahead;
  if (first > 0) {
    RABBET_UNROLL
    for (int i = 0; i < kRows; ++i) {
      RABBET_UNROLL
      for (int j = 0; j < kWidth; ++j) sums[i][j] += load(at.earlier + (i * kWidth + j) * kLanes);
    }
  }
  at.k = end < depth ? end : 0;
  if (end < depth) {
    RABBET_UNROLL
    for (int i = 0; i < kRows; ++i) {
      RABBET_UNROLL
      for (int j = 0; j < kWidth; ++j) store(sums[i][j], at.earlier + (i * kWidth + j) * kLanes);
    }
    return;
  }

  const int64_t last = p.columns - at.column - (kWidth - 1) * kLanes;
  if (p.residual != nullptr) {
    RABBET_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const float* residual = p.residual[at.row + i] + shift;
      RABBET_UNROLL
      for (int j = 0; j < kWidth; ++j)
        sums[i][j] += load(residual + j * kLanes, j + 1 < kWidth ? kLanes : last);
    }
  }
  if (p.finish.slopes != nullptr) {
    RABBET_UNROLL
    for (int j = 0; j < kWidth; ++j) {
      const F slope = load(p.finish.slopes + at.column + j * kLanes);
      RABBET_UNROLL
      for (int i = 0; i < kRows; ++i)
        sums[i][j] = hn::IfThenElse(sums[i][j] < hn::Zero(kF), sums[i][j] * slope, sums[i][j]);
    }
  }
  if (p.finish.hard_swish) {
    RABBET_UNROLL
    for (int i = 0; i < kRows; ++i) {
      RABBET_UNROLL
      for (int j = 0; j < kWidth; ++j) sums[i][j] = hard_swish(sums[i][j]);
    }
  }
  if (p.finish.low != Finish{}.low || p.finish.high != Finish{}.high) {
    const F low = splat(p.finish.low);
    const F high = splat(p.finish.high);
    RABBET_UNROLL
    for (int i = 0; i < kRows; ++i) {
      RABBET_UNROLL
      for (int j = 0; j < kWidth; ++j) sums[i][j] = clamp(sums[i][j], low, high);
    }
  }
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) {
    float* c = p.c[at.row + i] + shift;
    RABBET_UNROLL
    for (int j = 0; j < kWidth; ++j)
      store(sums[i][j], c + j * kLanes, j + 1 < kWidth ? kLanes : last);
  }
  at.row += kRows;
}

template <int kRows, int kWidth, bool kIndexed, bool kLong>
void tiles(const FloatProduct& shared, TilePosition& position, int64_t count) {
  const FloatProduct p = shared;
  TilePosition at = position;
  for (const int64_t end = at.row + count * kRows; at.row < end;)
    tile<kRows, kWidth, kIndexed, kLong>(p, at);
  position = at;
}

using Tiles = void (*)(const FloatProduct&, TilePosition&, int64_t);

template <int... kIndex>
Tiles find_tiles(const FloatProduct& p, int64_t rows, int64_t width,
                 std::integer_sequence<int, kIndex...>) {
  static constexpr Tiles kAll[] = {tiles<kIndex / 4 / kVectors + 1, kIndex / 4 % kVectors + 1,
                                         (kIndex & 1) != 0, (kIndex & 2) != 0>...};
  const int kind = (p.offsets != nullptr ? 1 : 0) + (p.depth > kDepthPiece ? 2 : 0);
  return kAll[((rows - 1) * kVectors + width - 1) * 4 + kind];
}

void multiply(const FloatProduct& p) {
  constexpr auto kShapes = std::make_integer_sequence<int, kTileRows * kVectors * 4>();
  constexpr int kRowVectors = 8;
  HWY_ALIGN float earlier[kTileRows * kPanel];
  int64_t column = 0;
  for (; p.rows == 1 && p.offsets == nullptr && column + kRowVectors * kLanes <= p.columns;
       column += kRowVectors * kLanes) {
    TilePosition at{0, column, earlier};
    tiles<1, kRowVectors, false, true>(p, at, 1);
  }
  // Tiles of nearly equal height, since a low one leaves the multipliers waiting.
  const int64_t count = (p.rows + kTileRows - 1) / kTileRows;
  const int64_t height = p.rows >= count * (kTileRows - 1) ? kTileRows - 1 : p.rows / count;
  const int64_t taller = p.rows - height * count;
  const int64_t panel_bytes = p.depth * kPanel * int64_t{sizeof(float)};
  const float steps = static_cast<float>(count * std::max<int64_t>(p.depth / 2, 1));
  const int64_t ahead_step = std::min<int64_t>(
      kMostAheadStep,
      1 + static_cast<int64_t>(
              static_cast<float>(p.ahead != nullptr ? p.ahead_bytes : panel_bytes) / steps));
  for (; column < p.columns; column += kPanel) {
    const int64_t width = (std::min(kPanel, p.columns - column) + kLanes - 1) / kLanes;
    const void* ahead =
        p.ahead != nullptr
            ? p.ahead
            : p.b + (column + kPanel) * (p.b_before + p.depth + p.b_after) + p.b_before * kPanel;
    TilePosition at{0, column, earlier, static_cast<const char*>(ahead), ahead_step};
    if (taller > 0) find_tiles(p, height + 1, width, kShapes)(p, at, taller);
    if (taller < count) find_tiles(p, height, width, kShapes)(p, at, count - taller);
  }
}

}  // namespace

const Gemm kGemm{.lanes = kLanes, .panel = kPanel, .multiply = multiply};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
