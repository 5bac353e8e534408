#include "backend/cpu/simd/gemm.h"

#include <utility>

#include "backend/cpu/simd/halves.h"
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

// Halves are read once, often from memory, and are fetched so many bytes before their use.
constexpr int64_t kStreamDistance = 1024, kLineBytes = 64;
// A single row spans several panels, to have so many sums in flight.
constexpr int kRowVectors = 8;
// But memory gives one stream a tenth faster than two. So a panel of this depth goes alone, if
// its rows are long enough for its own sums to keep up.
constexpr int64_t kLeastStreamDepth = 512, kLeastStreamRowBytes = 128;

struct TilePosition {
  int64_t row, column;
  const void* panel;  // From the row at which the sum starts.
  float* earlier;     // A tile's sums over the pieces so far.
  const char* ahead;
  int64_t ahead_step;        // For each two steps along the depth.
  float* widened = nullptr;  // Where a tile of halves leaves them as floats, if anywhere.
  int64_t k = 0;
};

// Rows of b, each of kWidth vectors, one after another. T is float, or uint16_t for halves.
template <class T, int kWidth>
class PanelRows {
 public:
  static constexpr bool kNarrow = sizeof(T) == 2;

  HWY_INLINE PanelRows(const FloatProduct& p, const TilePosition& at, int64_t first)
      : next_(static_cast<const T*>(at.panel) + first * kStride),
        panel_size_((p.b_before + p.depth + p.b_after) * kPanel),
        dtype_(p.b.dtype),
        scales_(p.b.after(0, at.column).scales),
        widened_(at.widened != nullptr ? at.widened + first * kStride : nullptr) {}

  HWY_INLINE void read(F (&row)[kWidth]) {
    const auto address = [&](int j) __attribute__((always_inline)) {
      return next_ + j / kVectors * panel_size_ + j % kVectors * kLanes;
    };
    if constexpr (kNarrow) {
      constexpr int kEvery = std::min<int>(kVectors, kLineBytes / (kLanes * sizeof(T)));
      RABBET_UNROLL
      for (int j = 0; j < kWidth; j += kEvery)
        __builtin_prefetch(address(j) + kStreamDistance / sizeof(T), 0, 2);
      load_halves(dtype_, row, address);
      if (HWY_UNLIKELY(scales_ != nullptr)) {
        RABBET_UNROLL
        for (int j = 0; j < kWidth; ++j) row[j] *= load(scales_ + j * kLanes);
      }
      if (kWidth <= kVectors && widened_ != nullptr) {
        RABBET_UNROLL
        for (int j = 0; j < kWidth; ++j) store(row[j], widened_ + j * kLanes);
        widened_ += kStride;
      }
    } else {
      RABBET_UNROLL
      for (int j = 0; j < kWidth; ++j) row[j] = load(address(j));
    }
    next_ += kStride;
  }

 private:
  static constexpr int64_t kStride = std::min(kWidth, kVectors) * kLanes;

  const T* next_;
  int64_t panel_size_;
  DType dtype_;
  const float* scales_;
  float* widened_;
};

// One step along the depth, which `b` follows.
template <int kRows, int kWidth, class T>
HWY_INLINE void step_sums(F (&sums)[kRows][kWidth], const float* const (&a)[kRows], int64_t offset,
                          PanelRows<T, kWidth>& b) {
  F row[kWidth];
  b.read(row);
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

// One piece of kRows by kWidth vectors. With kIndexed, a tile of halves may still have no offsets.
template <class T, int kRows, int kWidth, bool kIndexed, bool kLong>
HWY_INLINE void tile(const FloatProduct& p, TilePosition& at) {
  const int64_t depth = p.depth;
  const int64_t first = kLong ? at.k : 0;
  const int64_t end = kLong ? std::min(depth, first + kDepthPiece) : depth;
  PanelRows<T, kWidth> b(p, at, first);
  const bool indexed = kIndexed && (!b.kNarrow || p.offsets != nullptr);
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
  constexpr int kSteps = b.kNarrow || kRows * kWidth > kMostSumsForTwoSteps ? 1 : 2;
  const int64_t ahead_step = (at.ahead_step * kSteps + 1) / 2;
  int64_t k = first;
  for (; k + kSteps <= end; k += kSteps, ahead += ahead_step) {
    if (!b.kNarrow && kWidth <= kVectors) __builtin_prefetch(ahead, 0, 2);
    step_sums(sums, a, indexed ? p.offsets[k] : k, b);
    if (kSteps == 2) step_sums(sums, a, indexed ? p.offsets[k + 1] : k + 1, b);
  }
  if (kSteps == 2 && k < end) step_sums(sums, a, indexed ? p.offsets[k] : k, b);
  if (!b.kNarrow) at.ahead = ahead;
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

Tiles find_tiles(const FloatProduct& p, bool narrow, int64_t rows, int64_t width) {
  constexpr int kShapes = kTileRows * kVectors;
  const int64_t shape = (rows - 1) * kVectors + width - 1;
  return narrow ? half_tiles(shape, std::make_integer_sequence<int, kShapes>())
                : float_tiles(p, shape, std::make_integer_sequence<int, kShapes * 4>());
}

// The row at which the sums start, in the panel of `column`, which has `width` vectors.
const void* panel_start(const FloatProduct& p, int64_t column, int64_t width) {
  const int64_t height = p.b_before + p.depth + p.b_after;
  return p.b.after(column * height + p.b_before * width * kLanes, column).data;
}

void multiply(const FloatProduct& p) {
  HWY_ALIGN float earlier[kTileRows * kPanel];
  const int64_t row_bytes = kPanel * p.b.element_bytes(), panel_bytes = p.depth * row_bytes;
  const bool streams = p.depth >= kLeastStreamDepth && row_bytes >= kLeastStreamRowBytes;
  const bool spans = p.rows == 1 && p.offsets == nullptr && !streams;
  int64_t column = 0;
  for (; spans && column + kRowVectors * kLanes <= p.columns; column += kRowVectors * kLanes) {
    TilePosition at{0, column, panel_start(p, column, kVectors), earlier};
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
    const void* ahead = p.ahead != nullptr ? p.ahead : panel_start(p, column + kPanel, kVectors);
    TilePosition at{
        0,         column, panel_start(p, column, width), earlier, static_cast<const char*>(ahead),
        ahead_step};
    bool narrow = p.b.is_narrow();
    int64_t done = 0;
    // The first tile leaves its halves widened, in stores that its products hide.
    if (narrow && p.widened != nullptr && count > 1) {
      at.widened = p.widened;
      find_tiles(p, narrow, taller > 0 ? height + 1 : height, width)(p, at, ++done);
      at.panel = p.widened;
      narrow = false;
    }
    if (done < taller) find_tiles(p, narrow, height + 1, width)(p, at, taller - done);
    done = std::max(done, taller);
    if (done < count) find_tiles(p, narrow, height, width)(p, at, count - done);
  }
}

}  // namespace

const Gemm kGemm{.lanes = kLanes, .panel = kPanel, .multiply = multiply};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
