#include "backend/cpu/simd/cache_attention.h"

#include <array>
#include <bit>
#include <cfloat>

#include "backend/cpu/simd/gemm.h"
#include "backend/cpu/simd/halves.h"
#include "backend/cpu/simd/math.h"
#include "backend/cpu/simd/stream.h"
#include "backend/cpu/simd/transpose.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// Memory answers within the time that so many bytes of a cache take.
constexpr int64_t kCacheAhead = 8192;

template <DType kType>
constexpr int64_t kCachedVectorBytes = kLanes * (kType == DType::f32 ? 4 : 2);

template <int64_t kBytes>
HWY_INLINE void fetch_ahead(const CacheRows& rows, const std::byte* now) {
  const std::byte* ahead = now + kCacheAhead;
  if (ahead >= rows.end) ahead = rows.next + (ahead - rows.end);
  RABBET_UNROLL
  for (int64_t i = 0; i < kBytes; i += kLineBytes) __builtin_prefetch(ahead + i);
}

// Up to n elements of a row, from i on.
template <DType kType>
HWY_INLINE F load_cached(const std::byte* row, int64_t i, int64_t n) {
  if constexpr (kType == DType::f32) return load(reinterpret_cast<const float*>(row) + i, n);
  const auto* from = reinterpret_cast<const uint16_t*>(row) + i;
  const HalfBits bits =
      HWY_LIKELY(n >= kLanes) ? hn::LoadU(kHalfBits, from) : load_first(kHalfBits, from, n);
  return kType == DType::f16 ? from_float16(bits) : from_bfloat16(bits);
}

// Where column `first`, a whole number of vectors, lies in panels, and the floats of its rows.
struct PanelPlace {
  HWY_INLINE PanelPlace(float* panels, int64_t depth, int64_t columns, int64_t first) {
    const int64_t panel = kGemm.panel, start = first & -panel;
    data = panels + start * depth + first - start;
    pitch = std::min(panel, (columns - start + kLanes - 1) & -kLanes);
  }
  float* data;
  int64_t pitch;
};

template <DType kType>
void pack_keys_of(const CacheRows& shared, float* to) {
  const CacheRows k = shared;
  for (int64_t key = 0; key < k.count; key += kLanes) {
    const PanelPlace place(to, k.width, k.count, key);
    const std::byte* const rows = k.data + key * k.pitch;
    for (int64_t d = 0; d < k.width; d += kLanes) {
      F square[kLanes];
      if (HWY_LIKELY(key + kLanes <= k.count && d + kLanes <= k.width)) {
        fetch_ahead<kLanes * kCachedVectorBytes<kType>>(k, rows + d * kCachedVectorBytes<kType>);
        RABBET_UNROLL
        for (int i = 0; i < kLanes; ++i)
          square[i] = load_cached<kType>(rows + i * k.pitch, d, kLanes);
        transpose_square(square);
        RABBET_UNROLL
        for (int i = 0; i < kLanes; ++i) store(square[i], place.data + (d + i) * place.pitch);
        continue;
      }
      F edge[kLanes];
      for (int64_t i = 0; i < kLanes; ++i)
        edge[i] = key + i < k.count ? load_cached<kType>(rows + i * k.pitch, d, k.width - d)
                                    : hn::Zero(kF);
      transpose_square(edge);
      for (int64_t i = 0; i < std::min(kLanes, k.width - d); ++i)
        store(edge[i], place.data + (d + i) * place.pitch);
    }
  }
}

template <DType kType>
void pack_values_of(const CacheRows& shared, float* to) {
  const CacheRows v = shared;
  for (int64_t first = 0; first < v.width; first += kGemm.panel) {
    const PanelPlace place(to, v.count, v.width, first);
    for (int64_t key = 0; key < v.count; ++key) {
      const std::byte* const row = v.data + key * v.pitch;
      for (int64_t i = 0; i < place.pitch; i += kLanes) {
        fetch_ahead<kCachedVectorBytes<kType>>(
            v, row + (first + i) / kLanes * kCachedVectorBytes<kType>);
        store(load_cached<kType>(row, first + i, v.width - first - i),
              place.data + key * place.pitch + i);
      }
    }
  }
}

void pack_cached_keys(const CacheRows& k, float* to) {
  if (k.dtype == DType::f16) return pack_keys_of<DType::f16>(k, to);
  k.dtype == DType::bf16 ? pack_keys_of<DType::bf16>(k, to) : pack_keys_of<DType::f32>(k, to);
}

void pack_cached_values(const CacheRows& v, float* to) {
  if (v.dtype == DType::f16) return pack_values_of<DType::f16>(v, to);
  v.dtype == DType::bf16 ? pack_values_of<DType::bf16>(v, to) : pack_values_of<DType::f32>(v, to);
}

// Each key has a lane, and is summed in the order and the pieces of a Gemm.
template <DType kType, int kRows>
void score_rows(const CacheRows& shared, const float* const* queries, float* const* scores) {
  const CacheRows k = shared;
  for (int64_t key = 0; key < k.count; key += kLanes) {
    const std::byte* const first = k.data + key * k.pitch;
    const std::byte* rows[kLanes];
    RABBET_UNROLL
    for (int i = 0; i < kLanes; ++i)
      rows[i] = first + std::min<int64_t>(i, k.count - key - 1) * k.pitch;
    for (int64_t piece = 0; piece < k.width; piece += kDepthPiece) {
      F sums[kRows];
      RABBET_UNROLL
      for (F& sum : sums) sum = hn::Zero(kF);
      for (int64_t d = piece; d < std::min(k.width, piece + kDepthPiece); d += kLanes) {
        fetch_ahead<kLanes * kCachedVectorBytes<kType>>(k, first + d * kCachedVectorBytes<kType>);
        F square[kLanes];
        RABBET_UNROLL
        for (int i = 0; i < kLanes; ++i) square[i] = load_cached<kType>(rows[i], d, kLanes);
        transpose_square(square);
        RABBET_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          RABBET_UNROLL
          for (int r = 0; r < kRows; ++r) {
            F sum = sums[r];
            add_product(sum, queries[r][d + i], square[i]);
            sums[r] = sum;
          }
        }
      }
      RABBET_UNROLL
      for (int r = 0; r < kRows; ++r)
        store(piece > 0 ? sums[r] + load(scores[r] + key) : sums[r], scores[r] + key);
    }
  }
}

template <DType kType, int kRows, int kWidth>
HWY_INLINE void sum_columns(const CacheRows& v, int64_t column, const float* const* weights,
                            float* const* to) {
  F sums[kRows][kWidth];
  RABBET_UNROLL
  for (int i = 0; i < kRows * kWidth; ++i) sums[i / kWidth][i % kWidth] = hn::Zero(kF);
  for (int64_t key = 0; key < v.count; ++key) {
    const std::byte* const row = v.data + key * v.pitch;
    fetch_ahead<kWidth * kCachedVectorBytes<kType>>(
        v, row + column / kLanes * kCachedVectorBytes<kType>);
    RABBET_UNROLL
    for (int j = 0; j < kWidth; ++j) {
      const F value = load_cached<kType>(row, column + j * kLanes, kLanes);
      RABBET_UNROLL
      for (int r = 0; r < kRows; ++r) {
        F sum = sums[r][j];
        add_product(sum, weights[r][key], value);
        sums[r][j] = sum;
      }
    }
  }
  RABBET_UNROLL
  for (int i = 0; i < kRows * kWidth; ++i)
    store(sums[i / kWidth][i % kWidth], to[i / kWidth] + column + i % kWidth * kLanes);
}

template <DType kType, int kRows>
void sum_rows(const CacheRows& shared, const float* const* weights, float* const* sums) {
  // The sums take at most three quarters of the registers.
  constexpr int kWidth =
      std::bit_floor<unsigned>(std::min<int>(kRegisters * 3 / 4 / kRows, 64 / kLanes));
  const CacheRows v = shared;
  int64_t column = 0;
  for (; column + kWidth * kLanes <= v.width; column += kWidth * kLanes)
    sum_columns<kType, kRows, kWidth>(v, column, weights, sums);
  for (; column < v.width; column += kLanes) sum_columns<kType, kRows, 1>(v, column, weights, sums);
}

template <bool kScores, DType kType>
void multiply_rows(const CacheRows& cache, int64_t rows, const float* const* a, float* const* c) {
  static constexpr std::array kAll = kScores
                                         ? std::array{score_rows<kType, 1>, score_rows<kType, 2>,
                                                      score_rows<kType, 3>, score_rows<kType, 4>}
                                         : std::array{sum_rows<kType, 1>, sum_rows<kType, 2>,
                                                      sum_rows<kType, 3>, sum_rows<kType, 4>};
  for (int64_t row = 0; row < rows; row += kAll.size())
    kAll[std::min<int64_t>(rows - row, kAll.size()) - 1](cache, a + row, c + row);
}

template <bool kScores>
void multiply_directly(const CacheRows& cache, int64_t rows, const float* const* a,
                       float* const* c) {
  if (cache.dtype == DType::f16) return multiply_rows<kScores, DType::f16>(cache, rows, a, c);
  if (cache.dtype == DType::bf16) return multiply_rows<kScores, DType::bf16>(cache, rows, a, c);
  multiply_rows<kScores, DType::f32>(cache, rows, a, c);
}

// A hidden key weighs exactly 0, and each key has its own lane, so `size` changes no bit.
void weigh_span(float* row, int64_t first, int64_t end, int64_t size, float scale,
                const float* mask, PartialAttention& to) {
  F largest = splat(-FLT_MAX);
  for (int64_t i = 0; i < size; i += kLanes) {
    F score = load(row + i) * splat(scale);
    if (mask != nullptr && i < end) score += load(mask + i, end - i);
    if (HWY_UNLIKELY(i < first || i + kLanes > end)) {
      const F key = hn::Iota(kF, static_cast<float>(i));
      const auto seen =
          hn::And(key >= splat(static_cast<float>(first)), key < splat(static_cast<float>(end)));
      score = hn::IfThenElse(seen, score, splat(-kInfinity));
    }
    largest = hn::Max(score, largest);
    store(score, row + i);
  }
  largest = hn::MaxOfLanes(kF, largest);
  F total = hn::Zero(kF);
  _Pragma("GCC unroll 4") for (int64_t i = 0; i < size; i += kLanes) {
    const F weight = exp_of_negative(load(row + i) - largest);
    total += weight;
    store(weight, row + i);
  }
  to.largest = hn::GetLane(largest);
  to.total = hn::GetLane(hn::SumOfLanes(kF, total));
}

void merge_span(PartialAttention& whole, PartialAttention& part, int64_t width) {
  const float largest = std::max(whole.largest, part.largest);
  const F kept = exp_of_negative(splat(whole.largest - largest));
  const F added = exp_of_negative(splat(part.largest - largest));
  whole.largest = largest;
  whole.total = whole.total * hn::GetLane(kept) + part.total * hn::GetLane(added);
  for (int64_t i = 0; i < width; i += kLanes)
    store(hn::MulAdd(load(part.sums() + i), added, load(whole.sums() + i) * kept),
          whole.sums() + i);
}

void finish_attention(PartialAttention& whole, int64_t width, float* to) {
  const F share = splat(whole.total == 0 ? 0 : 1 / whole.total);
  for (int64_t i = 0; i < width; i += kLanes)
    store(load(whole.sums() + i) * share, to + i, width - i);
}

}  // namespace

const CacheAttentionRoutines kCacheAttentionRoutines{.pack_keys = pack_cached_keys,
                                                     .pack_values = pack_cached_values,
                                                     .score_directly = multiply_directly<true>,
                                                     .sum_directly = multiply_directly<false>,
                                                     .weigh = weigh_span,
                                                     .merge = merge_span,
                                                     .finish = finish_attention};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
