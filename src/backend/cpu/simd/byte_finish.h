// The start and the end of an integer product's sums, which all its tiles share.
#pragma once

#include "backend/cpu/simd/byte_products.h"
#include "backend/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {

constexpr hn::ScalableTag<int16_t> kS;
constexpr hn::Rebind<uint8_t, decltype(kS)> kB;
using S = hn::Vec<decltype(kS)>;
constexpr int64_t kBytePanel = 2 * kLanes;

// The bias, less what the zero point of quads adds to the sums.
template <bool kQuads>
HWY_INLINE I initial_sums(const ByteProduct& product, int64_t entry) {
  const I bias = hn::LoadU(kI, product.finish.bias + entry);
  return kQuads ? bias - hn::Set(kI, product.a_zero) * hn::LoadU(kI, product.b_sums + entry) : bias;
}

// Puts a panel's two vectors in the columns' order.
HWY_INLINE void put_in_order([[maybe_unused]] I (&panel)[2]) {
#if HWY_TARGET == HWY_AVX3
  const __m512i a = panel[0].raw, b = panel[1].raw;
  panel[0].raw = _mm512_permutex2var_epi64(a, _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11), b);
  panel[1].raw = _mm512_permutex2var_epi64(a, _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15), b);
#elif HWY_TARGET == HWY_AVX2
  const I a = panel[0], b = panel[1];
  panel[0] = hn::ConcatLowerLower(kI, b, a);
  panel[1] = hn::ConcatUpperUpper(kI, b, a);
#endif
}

// One row of four-byte results.
template <int kVectors>
HWY_INLINE void finish_wide(const Requantize& finish, int64_t first, I (&sums)[kVectors],
                            std::byte* to, int64_t columns) {
  if (finish.to == Requantize::To::reals) {
    RABBET_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const int64_t entry = first + v * kLanes;
      sums[v] = hn::BitCast(kI, hn::MulAdd(hn::ConvertTo(kF, sums[v]), load(finish.scale + entry),
                                           load(finish.shift + entry)));
    }
  }
  auto* out = reinterpret_cast<float*>(to);
  if constexpr (kVectors == 2) {
    put_in_order(sums);
    store(hn::BitCast(kF, sums[0]), out, columns);
    if (columns <= kLanes) return;
    out += kLanes;
    columns -= kLanes;
  }
  store(hn::BitCast(kF, sums[kVectors - 1]), out, columns);
}

template <int kRows, int kVectors>
HWY_INLINE void finish_tile(const Requantize finish, int64_t first, I (&sums)[kRows][kVectors],
                            std::byte* const* c, int64_t shift, int64_t columns) {
  if (finish.to != Requantize::To::bytes) {
    RABBET_UNROLL
    for (int i = 0; i < kRows; ++i) finish_wide(finish, first, sums[i], c[i] + shift, columns);
    return;
  }
  const float* scale = finish.scale + first;
  const F high = splat(finish.high);
  S narrow[kRows];
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) {
    RABBET_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      sums[i][v] = nearest(hn::Min(hn::ConvertTo(kF, sums[i][v]) * load(scale + v * kLanes), high));
    }
    if constexpr (kVectors == 2) {
      narrow[i] = hn::ReorderDemote2To(kS, sums[i][0], sums[i][1]);
    } else {
      narrow[i] = hn::ZeroExtendVector(kS, hn::DemoteTo(hn::Half<decltype(kS)>(), sums[i][0]));
    }
  }
  const S low = hn::Set(kS, finish.low), zero = hn::Set(kS, finish.zero);
  const auto flip = hn::Set(kB, finish.flip);
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const auto bytes = hn::Xor(hn::DemoteTo(kB, hn::Max(narrow[i], low) + zero), flip);
    auto* to = reinterpret_cast<uint8_t*>(c[i] + shift);
    if (kVectors == 2 && HWY_LIKELY(columns >= kBytePanel)) {
      hn::StoreU(bytes, kB, to);
    } else if (columns == kLanes) {
      constexpr hn::Half<decltype(kB)> kHalf;
      hn::StoreU(hn::LowerHalf(kHalf, bytes), kHalf, to);
    } else {
      store_first(bytes, kB, to, columns);
    }
  }
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
