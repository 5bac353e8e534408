#include "backend/cpu/simd/cache_attention.h"

#include <cfloat>

#include "backend/cpu/simd/gemm.h"
#include "backend/cpu/simd/halves.h"
#include "backend/cpu/simd/math.h"
#include "backend/cpu/simd/transpose.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// Memory answers within the time that so many bytes of a cache take.
constexpr int64_t kCacheAhead = 4096;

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
        constexpr int64_t kSquareBytes = kLanes * kLanes * (kType == DType::f32 ? 4 : 2);
        RABBET_UNROLL
        for (int64_t i = 0; i < kSquareBytes; i += 64)
          __builtin_prefetch(rows + kCacheAhead + d / kLanes * kSquareBytes + i);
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
        __builtin_prefetch(row + kCacheAhead + (first + i) * (kType == DType::f32 ? 4 : 2));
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
                                                     .weigh = weigh_span,
                                                     .merge = merge_span,
                                                     .finish = finish_attention};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
