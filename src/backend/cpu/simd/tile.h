// What the register tiles of float products have in common.
#pragma once

#include <utility>

#include "backend/cpu/simd/gemm.h"
#include "backend/cpu/simd/loops.h"
#include "backend/cpu/simd/math.h"
#include "backend/cpu/simd/twin.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {

// The sums, one row of b and one broadcast of a fill the registers.
constexpr int kVectors = kRegisters == 32 ? 4 : 2;
constexpr int64_t kPanel = kVectors * kLanes;
// A single row spans several panels, to have so many sums in flight.
constexpr int kRowVectors = 8;

// A sum so long hides the wait for its place.
constexpr int64_t kLeastPrefetchDepth = 96;
// Fetching ahead skips no cache line.
constexpr int64_t kMostAheadStep = 64;

#define RABBET_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

// Tiles of nearly equal height, since a low one leaves the multipliers waiting.
struct TileHeights {
  HWY_INLINE TileHeights(int64_t rows, int64_t most)
      : rows(rows),
        count((rows + most - 1) / most),
        height(rows >= count * (most - 1) ? most - 1 : rows / count),
        taller_rows((rows - height * count) * (height + 1)) {}

  HWY_INLINE int64_t first() const { return taller_rows > 0 ? height + 1 : height; }

  // The bytes to fetch for each two steps along the depth, if all tiles together fetch `bytes`.
  HWY_INLINE int64_t ahead_step(int64_t bytes, int64_t depth) const {
    const auto steps = static_cast<float>(count * std::max<int64_t>(depth / 2, 1));
    return std::min(kMostAheadStep, 1 + static_cast<int64_t>(static_cast<float>(bytes) / steps));
  }

  // Calls find(height)(panel, row) for each tile. The first is at `row`.
  template <class Panel, class Find>
  HWY_INLINE void for_each(Panel& panel, int64_t row, const Find& find) const {
    for (const auto& [some, end] :
         {std::pair(height + 1, row + taller_rows), std::pair(height, row + rows)}) {
      if (row >= end) continue;
      for (const auto tile = find(some); row < end; row += some) tile(panel, row);
    }
  }

  int64_t rows, count, height;
  int64_t taller_rows;  // The tiles of these come first, and have one row more.
};

// For one tile.
HWY_INLINE const float* bias_or_zeros(const FloatProduct& p, int64_t column) {
  static constexpr float kZeros[kRowVectors * kLanes] = {};
  return p.finish.bias != nullptr ? p.finish.bias + column : kZeros;
}

HWY_INLINE int64_t ahead_for_each_panel(const FloatProduct& p) {
  return p.columns <= kPanel ? p.ahead_bytes : p.ahead_bytes / ((p.columns + kPanel - 1) / kPanel);
}

// Calls visit(sum, i, j) for each.
template <int kRows, int kWidth, class Visit>
HWY_INLINE void for_each_sum(F (&sums)[kRows][kWidth], const Visit& visit) {
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) {
    RABBET_UNROLL
    for (int j = 0; j < kWidth; ++j) visit(sums[i][j], i, j);
  }
}

// The sums of the pieces so far wait in memory.
template <int kRows, int kWidth>
HWY_INLINE void add_earlier(F (&sums)[kRows][kWidth], const float* earlier) {
  for_each_sum(sums, [&](F& sum, int i, int j) RABBET_INLINE_LAMBDA {
    sum += load(earlier + (i * kWidth + j) * kLanes);
  });
}

template <int kRows, int kWidth>
HWY_INLINE void keep_earlier(F (&sums)[kRows][kWidth], float* earlier) {
  for_each_sum(sums, [&](F& sum, int i, int j)
                         RABBET_INLINE_LAMBDA { store(sum, earlier + (i * kWidth + j) * kLanes); });
}

// Where the sums of one panel go, and all of Finish but the bias. It is worked out once, since a
// shallow tile has few more instructions than this would take.
class PanelResults {
 public:
  HWY_INLINE PanelResults(const FloatProduct& p, int64_t column, int64_t width)
      : c_(p.c),
        residual_(p.residual),
        slopes_(p.finish.from(column).slopes),
        detour_(p.finish.takes_detour() ? &p.finish : nullptr),
        shift_(p.c_shift + column),
        lanes_(std::min(p.columns - column - (width - 1) * kLanes, kLanes)),
        low_(p.finish.low),
        high_(p.finish.high),
        has_low_(low_ != Finish{}.low),
        has_high_(high_ != Finish{}.high),
        hard_swish_(p.finish.hard_swish) {}

  template <int kRows>
  HWY_INLINE void fetch(int64_t row) const {
    RABBET_UNROLL
    for (int i = 0; i < kRows; ++i) __builtin_prefetch(c_[row + i] + shift_, 0, 2);
    if (residual_ == nullptr) return;
    RABBET_UNROLL
    for (int i = 0; i < kRows; ++i) __builtin_prefetch(residual_[row + i] + shift_, 0, 2);
  }

  template <int kRows, int kWidth>
  HWY_INLINE void finish(F (&sums)[kRows][kWidth], int64_t row) const {
    asm volatile("" ::: "memory");  // Keeps the members out of the registers until here.
    if (residual_ != nullptr) add_residual(sums, residual_ + row);
    if (HWY_UNLIKELY(slopes_ != nullptr)) {
      for_each_sum(sums, [&](F& sum, int, int j) RABBET_INLINE_LAMBDA {
        sum = hn::IfThenElse(sum < hn::Zero(kF), sum * load(slopes_ + j * kLanes), sum);
      });
    }
    if (HWY_UNLIKELY(hard_swish_))
      for_each_sum(sums, [](F& sum, int, int) RABBET_INLINE_LAMBDA { sum = hard_swish(sum); });
    if (has_low_) {
      const F low = splat(low_);
      for_each_sum(sums, [&](F& sum, int, int) RABBET_INLINE_LAMBDA { sum = at_least(low, sum); });
    }
    if (has_high_) {
      const F high = splat(high_);
      for_each_sum(sums, [&](F& sum, int, int) RABBET_INLINE_LAMBDA { sum = at_most(high, sum); });
    }
    if (HWY_UNLIKELY(detour_ != nullptr)) return activate_and_write(sums, row);
    write(sums, c_ + row);
  }

 private:
  template <int kRows, int kWidth>
  HWY_INLINE void activate_and_write(F (&sums)[kRows][kWidth], int64_t row) const {
    HWY_ALIGN float room[kRows * kWidth * kLanes];
    keep_earlier(sums, room);
    write_activated(room, row, kRows, kWidth);
  }

  // Rows that are evenly spaced take one call.
  HWY_NOINLINE void write_activated(float* sums, int64_t row, int64_t rows, int64_t width) const {
    const auto address = [&](int64_t i) { return reinterpret_cast<intptr_t>(c_[row + i]); };
    const int64_t pitch = rows > 1 ? address(1) - address(0) : 0;
    int64_t some = rows;
    for (int64_t i = 2; i < rows; ++i) some = address(i) - address(i - 1) == pitch ? some : 1;
    const int64_t columns = (width - 1) * kLanes + lanes_;
    for (int64_t i = 0; i < rows; i += some) {
      if (detour_->twin.kind != Twin::Kind::none) {
        meet_twin(detour_->twin, sums + i * width * kLanes, c_[row + i] + shift_, pitch / 4, some,
                  columns);
      }
      if (detour_->activation == nullptr) continue;
      const Block blocks[] = {
          {reinterpret_cast<std::byte*>(c_[row + i] + shift_), pitch, 4},
          {reinterpret_cast<std::byte*>(sums + i * width * kLanes), width * kLanes * 4, 4}};
      detour_->activation(blocks, some, columns);
    }
  }

  // Masks, where there are any, are slower than whole vectors.
  template <int kRows, int kWidth>
  HWY_INLINE void add_residual(F (&sums)[kRows][kWidth], const float* const* rows) const {
    const int64_t shift = shift_, lanes = lanes_;
    const auto add = [&](bool whole) RABBET_INLINE_LAMBDA {
      for_each_sum(sums, [&](F& sum, int i, int j) RABBET_INLINE_LAMBDA {
        const float* from = rows[i] + shift + j * kLanes;
        sum += whole || j + 1 < kWidth ? load(from) : load_first(kF, from, lanes);
      });
    };
    lanes == kLanes ? add(true) : add(false);
  }

  template <int kRows, int kWidth>
  HWY_INLINE void write(F (&sums)[kRows][kWidth], float* const* rows) const {
    constexpr bool kHasMasks = HWY_TARGET == HWY_AVX3;
    const int64_t shift = shift_, lanes = lanes_;
    float short_ones[kRows][kLanes];
    const auto write_rows = [&](bool whole) RABBET_INLINE_LAMBDA {
      RABBET_UNROLL
      for (int i = 0; i < kRows; ++i) {
        float* c = rows[i] + shift;
        RABBET_UNROLL
        for (int j = 0; j < kWidth; ++j) {
          if (whole || j + 1 < kWidth) {
            store(sums[i][j], c + j * kLanes);
          } else if (kHasMasks) {
            store_first(sums[i][j], kF, c + j * kLanes, lanes);
          } else {
            store(sums[i][j], short_ones[i]);
          }
        }
      }
    };
    if (lanes == kLanes) return write_rows(true);
    write_rows(false);
    for (int i = 0; !kHasMasks && i < kRows; ++i)
      store_first(load(short_ones[i]), kF, rows[i] + shift + (kWidth - 1) * kLanes, lanes);
  }

  float* const* c_;
  const float* const* residual_;
  const float* slopes_;
  const Finish* detour_;  // If it takes one.
  int64_t shift_, lanes_;
  float low_, high_;
  bool has_low_, has_high_, hard_swish_;
};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
