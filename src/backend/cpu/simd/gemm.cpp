#include "backend/cpu/simd/gemm.h"

#include <utility>

#include "backend/cpu/simd/halves.h"
#include "backend/cpu/simd/neon_tiles.h"
#include "backend/cpu/simd/tile.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// So many sums of one vector each do not wait for each other.
constexpr int kTallRows = 8;

// Where other tiles interrupt a stream, halves are fetched into the second cache so many before
// their use.
constexpr int64_t kFarHalves = 2048, kLineHalves = 32;
// Memory gives one stream a tenth faster than two. So for a single row a panel of this depth goes
// alone, if its rows are long enough for its own sums to keep up.
constexpr int64_t kLeastStreamDepth = 512, kLeastStreamRowBytes = 128;

// What the tiles of one panel have in common.
struct Panel {
  HWY_INLINE Panel(const FloatProduct& p, int64_t column, int64_t width)
      : a(p.a),
        a_shift(p.a_shift),
        offsets(p.offsets),
        run(p.offsets != nullptr ? p.run : p.depth),
        depth(p.depth),
        height(p.b_before + p.depth + p.b_after),
        b(p.b.after(column * height + p.b_before * std::min<int64_t>(width, kVectors) * kLanes,
                    column)),
        bias(bias_or_zeros(p, column)),
        results(p, column, width) {}

  const float* const* a;
  int64_t a_shift;
  const int32_t* offsets;
  int64_t run, depth, height;
  PackedFloats b;
  const float* bias;
  PanelResults results;
  const char* ahead = nullptr;
  int64_t ahead_step = 0;      // For each two steps along the depth.
  float* widened = nullptr;    // Where a tile of halves leaves them as floats, if anywhere.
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
HWY_INLINE void widen_row(F (&row)[kWidth], const uint16_t* b, int64_t k, const Panel& p) {
  const int64_t height = p.height;
  // A row that spans panels asks for the next span, which then comes as one stream.
  const uint16_t* next_span = b - k * kPanel + (height + k) * kWidth * kLanes;
  RABBET_UNROLL
  for (int i = 0; i < kWidth * kLanes; i += kLineHalves) {
    if (kWidth > kVectors) {
      __builtin_prefetch(next_span + i, 0, 3);
    } else if (HWY_UNLIKELY(p.widened != nullptr)) {
      __builtin_prefetch(b + i + kFarHalves, 0, 2);
    } else {
      __builtin_prefetch(b + i + p.stream_ahead, 0, 3);
    }
  }
  load_halves(p.b.dtype, row, [&](int j) { return vector_at(b, j, height); });
  if (HWY_UNLIKELY(p.b.scales != nullptr)) {
    RABBET_UNROLL
    for (int j = 0; j < kWidth; ++j) row[j] *= load(p.b.scales + j * kLanes);
  }
  if (kWidth <= kVectors && HWY_UNLIKELY(p.widened != nullptr)) {
    RABBET_UNROLL
    for (int j = 0; j < kWidth; ++j) store(row[j], p.widened + (k * kWidth + j) * kLanes);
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

// add_floats: the steps [first, end) along the depth, of a panel of floats.
#if HWY_ARCH_ARM
template <int kRows, int kWidth>
HWY_INLINE void add_floats(F (&sums)[kRows][kWidth], const float* const (&a)[kRows], const float* b,
                           int64_t first, int64_t end, Panel& p) {
  constexpr int kPanels = (kWidth + kVectors - 1) / kVectors;
  const float* panels[kPanels];
  RABBET_UNROLL
  for (int i = 0; i < kPanels; ++i) panels[i] = vector_at(b, i * kVectors, p.height);
  const int64_t ahead_step = std::min(2 * p.ahead_step, kMostAheadStep);
  const int32_t* offsets = p.offsets;
  const char* ahead = p.ahead;
  const auto at = [&](int64_t k) { return (offsets != nullptr ? offsets[k] : k) * sizeof(float); };
  const auto fetch = [&]() RABBET_INLINE_LAMBDA {
    if (kPanels == 1) fetch_line(ahead, ahead_step);
  };
  const auto whole = [&](int64_t k, int64_t vectors) RABBET_INLINE_LAMBDA {
    add_lanes<Factor::floats>(sums, a, at(k), vectors, panels, fetch);
  };
  const auto single = [&](int64_t k) RABBET_INLINE_LAMBDA {
    add_one_lane<Factor::floats>(sums, a, at(k), panels);
  };
  for_runs(first, end, p.run, whole, single);
  p.ahead = ahead;
}
#else
// A tile of more sums hides the loop's own instructions, and with two steps GCC would spill them.
constexpr int kMostSumsForTwoSteps = 20;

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

template <bool kIndexed, int kRows, int kWidth>
HWY_INLINE void add_steps(F (&sums)[kRows][kWidth], const float* const (&a)[kRows], const float* b,
                          int64_t first, int64_t end, Panel& p) {
  constexpr int kSteps = kRows * kWidth > kMostSumsForTwoSteps ? 1 : 2;
  const int64_t height = p.height, ahead_step = (p.ahead_step * kSteps + 1) >> 1;
  const int32_t* offsets = p.offsets;
  const char* ahead = p.ahead;
  int64_t k = first;
  if (kSteps == 2 && ((end - first) & 1) != 0) {
    step_sums(sums, a, kIndexed ? offsets[k] : k, b, height);
    ++k;
  }
  for (; k < end; k += kSteps) {
    if (kWidth <= kVectors) __builtin_prefetch(ahead, 0, 2);
    ahead += ahead_step;
    asm("" : "+r"(ahead));  // Or GCC would multiply to find where it ends.
    step_sums(sums, a, kIndexed ? offsets[k] : k, b, height);
    if (kSteps == 2) step_sums(sums, a, kIndexed ? offsets[k + 1] : k + 1, b, height);
  }
  p.ahead = ahead;
}

template <int kRows, int kWidth>
HWY_INLINE void add_floats(F (&sums)[kRows][kWidth], const float* const (&a)[kRows], const float* b,
                           int64_t first, int64_t end, Panel& p) {
  if (kWidth <= kVectors && p.offsets != nullptr) return add_steps<true>(sums, a, b, first, end, p);
  add_steps<false>(sums, a, b, first, end, p);
}
#endif

// The same of halves.
template <int kRows, int kWidth>
HWY_INLINE void add_halves(F (&sums)[kRows][kWidth], const float* const (&a)[kRows],
                           const uint16_t* b, int64_t first, int64_t end, Panel& shared) {
  Panel p = shared;
  for (int64_t k = first; k < end; ++k, b += std::min(kWidth, kVectors) * kLanes) {
    if (kRows >= kTileRows / 2 && p.shares_stream) {
      __builtin_prefetch(p.ahead, 0, 2);
      p.ahead += p.ahead_step >> 1;
    }
    F row[kWidth];
    widen_row(row, b, k, p);
    add_row_products(sums, a, kWidth <= kVectors && p.offsets != nullptr ? p.offsets[k] : k, row);
  }
  shared.ahead = p.ahead;
}

// kRows by kWidth vectors. A shallow tile has floats in one piece, and so less to do around them.
template <int kRows, int kWidth, bool kShallow>
HWY_INLINE void sum_tile(Panel& p, int64_t row) {
  constexpr int kStride = std::min(kWidth, kVectors) * kLanes;
  float earlier[kRows * kWidth * kLanes];
  const int64_t depth = p.depth;
  if (kRows > 1 && HWY_UNLIKELY(depth >= kLeastPrefetchDepth)) p.results.fetch<kRows>(row);
  const float* a[kRows];
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) a[i] = p.a[row + i] + p.a_shift;
  F sums[kRows][kWidth];
  for_each_sum(sums,
               [&](F& sum, int, int j) RABBET_INLINE_LAMBDA { sum = load(p.bias + j * kLanes); });
  for (int64_t first = 0;; first += kDepthPiece) {
    const int64_t end = kShallow ? depth : std::min(depth, first + kDepthPiece);
    if (!kShallow && HWY_UNLIKELY(p.b.is_narrow())) {
      add_halves(sums, a, p.b.as<uint16_t>() + first * kStride, first, end, p);
    } else {
      add_floats(sums, a, p.b.as<float>() + first * kStride, first, end, p);
    }
    if (first > 0) add_earlier(sums, earlier);
    if (end == depth) break;
    keep_earlier(sums, earlier);
    for_each_sum(sums, [](F& sum, int, int) RABBET_INLINE_LAMBDA { sum = hn::Zero(kF); });
  }
  p.results.finish(sums, row);
}

// With a loop over tiles in here, GCC would keep what they share in the sums' registers.
template <int kRows, int kWidth, bool kShallow = false>
HWY_NOINLINE void tile(Panel& p, int64_t row) {
  sum_tile<kRows, kWidth, kShallow>(p, row);
}

// A narrow panel leaves registers for that, and for more rows.
template <int kWidth>
HWY_NOINLINE void tall_tiles(Panel& p, int64_t rows) {
  for (int64_t row = 0; row < rows; row += kTallRows) sum_tile<kTallRows, kWidth, true>(p, row);
}

// Gives the rows that it has done. It leaves no few rows to a low tile.
int64_t multiply_narrow(Panel& p, int64_t rows, int64_t width) {
  if (HWY_ARCH_ARM || width > kVectors / 2 || p.depth > kDepthPiece || p.b.is_narrow()) return 0;
  const int64_t left = rows % kTallRows;
  rows -= left == 0 || left >= kTallRows / 2 || rows < kTallRows ? left : left + kTallRows;
  const int64_t ahead_step = p.ahead_step;
  p.ahead_step = std::min(kMostAheadStep, ahead_step * kTallRows / kTileRows + 1);
  if (rows > 0) (width == 1 ? tall_tiles<1> : tall_tiles<kVectors / 2>)(p, rows);
  p.ahead_step = ahead_step;
  return rows;
}

using Tile = void (*)(Panel&, int64_t);

template <int kLeastRows, bool kShallow, int... kShape>
Tile tile_among(int64_t rows, int64_t width, std::integer_sequence<int, kShape...>) {
  static constexpr Tile kAll[] = {
      tile<kShape / kVectors + kLeastRows, kShape % kVectors + 1, kShallow>...};
  return kAll[(rows - kLeastRows) * kVectors + width - 1];
}

// Low tiles are too few for a second kind.
Tile find_tile(const Panel& p, int64_t rows, int64_t width) {
  if (rows >= kTileRows - 1 && p.depth <= kDepthPiece && !p.b.is_narrow()) {
    return tile_among<kTileRows - 1, true>(rows, width,
                                           std::make_integer_sequence<int, 2 * kVectors>());
  }
  return tile_among<1, false>(rows, width, std::make_integer_sequence<int, kTileRows * kVectors>());
}

void multiply(const FloatProduct& p) {
  const int64_t row_bytes = kPanel * p.b.element_bytes(), panel_bytes = p.depth * row_bytes;
  const bool streams = p.depth >= kLeastStreamDepth && row_bytes >= kLeastStreamRowBytes;
  const bool spans = p.rows == 1 && p.offsets == nullptr && !streams;
  int64_t column = 0;
  for (; spans && column + kRowVectors * kLanes <= p.columns; column += kRowVectors * kLanes) {
    Panel panel(p, column, kRowVectors);
    tile<1, kRowVectors>(panel, 0);
  }
  const TileHeights heights(p.rows, kTileRows);
  const int64_t ahead_step =
      heights.ahead_step(p.ahead != nullptr ? ahead_for_each_panel(p) : panel_bytes, p.depth);
  for (; column < p.columns; column += kPanel) {
    const int64_t width = (std::min(kPanel, p.columns - column) + kLanes - 1) / kLanes;
    Panel panel(p, column, width);
    panel.ahead = p.ahead != nullptr ? static_cast<const char*>(p.ahead) +
                                           column / kPanel * ahead_for_each_panel(p)
                                     : panel.b.as<char>() + panel.height * row_bytes;
    panel.ahead_step = ahead_step;
    int64_t row = multiply_narrow(panel, p.rows, width);
    if (p.b.is_narrow()) {
      panel.stream_ahead = stream_ahead_bytes() / 2 + 2 * kLineHalves;
      if (heights.count == 2) {
        // Two tiles widen their halves for themselves, and each fetches half of the next panel.
        panel.shares_stream = true;
        panel.ahead_step = row_bytes;
      } else if (heights.count > 2 && p.widened != nullptr) {
        // The first tile leaves its halves widened, in stores that its products hide.
        panel.widened = p.widened;
        row = heights.first();
        find_tile(panel, row, width)(panel, 0);
        panel.b = p.widened;
      }
    }
    if (row == p.rows) continue;
    (row == 0 ? heights : TileHeights(p.rows - row, kTileRows))
        .for_each(panel, row, [&](int64_t rows) { return find_tile(panel, rows, width); });
  }
}

}  // namespace

const Gemm kGemm{.lanes = kLanes, .panel = kPanel, .multiply = multiply};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
