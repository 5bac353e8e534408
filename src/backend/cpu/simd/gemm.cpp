#include "backend/cpu/simd/gemm.h"

#include <type_traits>
#include <utility>

#include "backend/cpu/simd/halves.h"
#include "backend/cpu/simd/math.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// The sums, one row of b and one broadcast of a fill the registers.
constexpr int kVectors = kRegisters == 32 ? 4 : 2;
constexpr int64_t kPanel = kVectors * kLanes;

// A sum so long hides the wait for its place.
constexpr int64_t kLeastPrefetchDepth = 96;
// A tile of more sums hides the loop's own instructions, and with two steps GCC would spill them.
constexpr int kMostSumsForTwoSteps = 20;
// Fetching ahead skips no cache line.
constexpr int64_t kMostAheadStep = 64;

// Where other tiles interrupt a stream, halves are fetched into the second cache so many before
// their use.
constexpr int64_t kFarHalves = 2048, kLineHalves = 32;
// A single row spans several panels, to have so many sums in flight.
constexpr int kRowVectors = 8;
// But memory gives one stream a tenth faster than two. So a panel of this depth goes alone, if
// its rows are long enough for its own sums to keep up.
constexpr int64_t kLeastStreamDepth = 512, kLeastStreamRowBytes = 128;

struct TilePosition {
  int64_t row, column;
  float* earlier;  // A tile's sums over the pieces so far.
  const char* ahead;
  int64_t ahead_step;        // For each two steps along the depth.
  float* widened = nullptr;  // Where a tile of halves leaves them as floats, if anywhere.
  int64_t k = 0;
  int64_t stream_ahead = 0;    // In halves.
  bool shares_stream = false;  // A tile of halves fetches its part of what is `ahead`.
};

// Where vector j of a row lies, in panels of `height` rows.
template <class T>
HWY_INLINE const T* vector_at(const T* row, int j, int64_t height) {
  return row + j / kVectors * kPanel * height + j % kVectors * kLanes;
}

// Row k of a tile's halves, which lies at `b`, as floats.
template <int kWidth>
HWY_INLINE void widen_row(F (&row)[kWidth], const uint16_t* b, int64_t height, int64_t k,
                          const FloatProduct& p, const TilePosition& at) {
  // A row that spans panels asks for the next span, which then comes as one stream.
  const uint16_t* next_span = b - k * kPanel + (height + k) * kWidth * kLanes;
  RABBET_UNROLL
  for (int i = 0; i < kWidth * kLanes; i += kLineHalves) {
    if (kWidth > kVectors) {
      __builtin_prefetch(next_span + i, 0, 3);
    } else if (at.widened != nullptr) {
      __builtin_prefetch(b + i + kFarHalves, 0, 2);
    } else {
      __builtin_prefetch(b + i + at.stream_ahead, 0, 3);
    }
  }
  load_halves(p.b.dtype, row, [&](int j) { return vector_at(b, j, height); });
  if (HWY_UNLIKELY(p.b.scales != nullptr)) {
    RABBET_UNROLL
    for (int j = 0; j < kWidth; ++j) row[j] *= load(p.b.scales + at.column + j * kLanes);
  }
  if (kWidth <= kVectors && at.widened != nullptr) {
    RABBET_UNROLL
    for (int j = 0; j < kWidth; ++j) store(row[j], at.widened + (k * kWidth + j) * kLanes);
  }
}

template <int kRows, int kWidth>
HWY_INLINE void add_row_products(F (&sums)[kRows][kWidth], const float* const (&a)[kRows],
                                 int64_t offset, const F (&row)[kWidth]) {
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
}

// One step along the depth, which `b` follows.
template <int kRows, int kWidth>
HWY_INLINE void step_sums(F (&sums)[kRows][kWidth], const float* const (&a)[kRows], int64_t offset,
                          const float*& b, int64_t height) {
  F row[kWidth];
  RABBET_UNROLL
  for (int j = 0; j < kWidth; ++j) row[j] = load(vector_at(b, j, height));
  add_row_products(sums, a, offset, row);
  b += (kWidth < kVectors ? kWidth : kVectors) * kLanes;
}

// One piece of kRows by kWidth vectors. T is float, or uint16_t for halves, whose tiles look for
// offsets as they run.
template <class T, int kRows, int kWidth, bool kIndexed, bool kLong>
HWY_INLINE void tile(const FloatProduct& p, TilePosition& at) {
  constexpr int kStride = std::min(kWidth, kVectors) * kLanes;
  const int64_t depth = p.depth;
  const int64_t height = p.b_before + depth + p.b_after;
  const int64_t first = kLong ? at.k : 0;
  const int64_t end = kLong ? std::min(depth, first + kDepthPiece) : depth;
  const T* b = p.b.as<T>() + at.column * height + (p.b_before + first) * kStride;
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
  if constexpr (std::is_same_v<T, float>) {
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
  } else {
    for (int64_t k = first; k < end; ++k, b += kStride) {
      if (kRows >= kTileRows / 2 && at.shares_stream) {
        __builtin_prefetch(at.ahead, 0, 2);
        at.ahead += at.ahead_step / 2;
      }
      F row[kWidth];
      widen_row(row, b, height, k, p, at);
      add_row_products(sums, a, kIndexed && p.offsets != nullptr ? p.offsets[k] : k, row);
    }
  }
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

template <class T, int kRows, int kWidth, bool kIndexed, bool kLong>
void tiles(const FloatProduct& shared, TilePosition& position, int64_t count) {
  const FloatProduct p = shared;
  TilePosition at = position;
  for (const int64_t end = at.row + count * kRows; at.row < end;)
    tile<T, kRows, kWidth, kIndexed, kLong>(p, at);
  position = at;
}

using Tiles = void (*)(const FloatProduct&, TilePosition&, int64_t);

template <int... kIndex>
Tiles float_tiles(const FloatProduct& p, int64_t shape, std::integer_sequence<int, kIndex...>) {
  static constexpr Tiles kAll[] = {
      tiles<float, kIndex / 4 / kVectors + 1, kIndex / 4 % kVectors + 1, (kIndex & 1) != 0,
            (kIndex & 2) != 0>...};
  return kAll[shape * 4 + (p.offsets != nullptr ? 1 : 0) + (p.depth > kDepthPiece ? 2 : 0)];
}

// These wait for memory, or are one tile in many, so each shape has only the most general kind.
template <int... kShape>
Tiles half_tiles(int64_t shape, std::integer_sequence<int, kShape...>) {
  static constexpr Tiles kAll[] = {
      tiles<uint16_t, kShape / kVectors + 1, kShape % kVectors + 1, true, true>...};
  return kAll[shape];
}

Tiles find_tiles(const FloatProduct& p, int64_t rows, int64_t width) {
  constexpr int kShapes = kTileRows * kVectors;
  const int64_t shape = (rows - 1) * kVectors + width - 1;
  return p.b.is_narrow() ? half_tiles(shape, std::make_integer_sequence<int, kShapes>())
                         : float_tiles(p, shape, std::make_integer_sequence<int, kShapes * 4>());
}

// The product with the one panel at `column`, whose halves have been widened.
FloatProduct with_widened_panel(FloatProduct p, int64_t column) {
  p.b = p.widened;
  p.b_before = p.b_after = 0;
  p.columns -= column;
  p.c_shift += column;
  p.finish = p.finish.from(column);
  return p;
}

void multiply(const FloatProduct& p) {
  HWY_ALIGN float earlier[kTileRows * kPanel];
  const int64_t row_bytes = kPanel * p.b.element_bytes(), panel_bytes = p.depth * row_bytes;
  const bool streams = p.depth >= kLeastStreamDepth && row_bytes >= kLeastStreamRowBytes;
  const bool spans = p.rows == 1 && p.offsets == nullptr && !streams;
  int64_t column = 0;
  for (; spans && column + kRowVectors * kLanes <= p.columns; column += kRowVectors * kLanes) {
    TilePosition at{0, column, earlier};
    (p.b.is_narrow() ? tiles<uint16_t, 1, kRowVectors, false, true>
                     : tiles<float, 1, kRowVectors, false, true>)(p, at, 1);
  }
  // Tiles of nearly equal height, since a low one leaves the multipliers waiting.
  const int64_t count = (p.rows + kTileRows - 1) / kTileRows;
  const int64_t height = p.rows >= count * (kTileRows - 1) ? kTileRows - 1 : p.rows / count;
  const int64_t taller = p.rows - height * count;
  const float steps = static_cast<float>(count * std::max<int64_t>(p.depth / 2, 1));
  const int64_t ahead_step = std::min<int64_t>(
      kMostAheadStep,
      1 + static_cast<int64_t>(
              static_cast<float>(p.ahead != nullptr ? p.ahead_bytes : panel_bytes) / steps));
  for (; column < p.columns; column += kPanel) {
    const int64_t width = (std::min(kPanel, p.columns - column) + kLanes - 1) / kLanes;
    const int64_t next =
        (column + kPanel) * (p.b_before + p.depth + p.b_after) + p.b_before * kPanel;
    const void* ahead = p.ahead != nullptr ? p.ahead : p.b.after(next, 0).data;
    TilePosition at{0, column, earlier, static_cast<const char*>(ahead), ahead_step};
    if (p.b.is_narrow()) at.stream_ahead = stream_ahead_bytes() / 2 + 2 * kLineHalves;
    const auto tiles_from = [&](const FloatProduct& product, int64_t first) {
      if (first < taller) find_tiles(product, height + 1, width)(product, at, taller - first);
      const int64_t lower = count - std::max(first, taller);
      if (lower > 0) find_tiles(product, height, width)(product, at, lower);
    };
    if (p.b.is_narrow() && count == 2) {
      // Two tiles widen their halves for themselves, and each fetches half of the next panel.
      at.shares_stream = true;
      at.ahead_step = row_bytes;
    }
    if (p.widened == nullptr || !p.b.is_narrow() || count <= 2) {
      tiles_from(p, 0);
      continue;
    }
    // The first tile leaves its halves widened, in stores that its products hide.
    at.widened = p.widened;
    find_tiles(p, taller > 0 ? height + 1 : height, width)(p, at, 1);
    at.column = 0;
    tiles_from(with_widened_panel(p, column), 1);
  }
}

}  // namespace

const Gemm kGemm{.lanes = kLanes, .panel = kPanel, .multiply = multiply};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
