// The start and the end of an integer product's sums, which all its tiles share.
#pragma once

#include "backend/cpu/integer/routines.h"
#include "backend/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {

constexpr hn::ScalableTag<int16_t> kS;
constexpr hn::Rebind<uint8_t, decltype(kS)> kB;
using S = hn::Vec<decltype(kS)>;
constexpr int64_t kPanel = 2 * kLanes;

// The bias, less what the zero point of quads adds to the sums.
template <bool kQuads>
HWY_INLINE I initial_sums(const ByteProduct& product, int64_t entry) {
  const I bias = hn::LoadU(kI, product.finish.bias + entry);
  return kQuads ? bias - hn::Set(kI, product.a_zero) * hn::LoadU(kI, product.b_sums + entry) : bias;
}

// Half to even, for values below 2^31.
HWY_INLINE I nearest(F x) {
#if HWY_TARGET == HWY_AVX3
  return I{_mm512_cvtps_epi32(x.raw)};
#elif HWY_TARGET == HWY_AVX2
  return I{_mm256_cvtps_epi32(x.raw)};
#else
  return hn::NearestInt(x);
#endif
}

// Four-byte results. `sums` holds one vector in the columns' order, or a panel.
HWY_NOINLINE inline void finish_wide(const Requantize& finish, int64_t first, int32_t* sums,
                                     int vectors, std::byte* to, int64_t columns) {
  if (finish.to == Requantize::To::reals) {
    for (int64_t i = 0; i < vectors * kLanes; i += kLanes) {
      const F real = hn::MulAdd(hn::ConvertTo(kF, hn::LoadU(kI, sums + i)),
                                load(finish.scale + first + i), load(finish.shift + first + i));
      hn::StoreU(hn::BitCast(kI, real), kI, sums + i);
    }
  }
  if (vectors == 2 && columns >= kPanel) {
    RABBET_UNROLL
    for (int64_t i = 0; i < kPanel; i += 4) std::memcpy(to + 4 * i, sums + lane_of(i, kPanel), 16);
    return;
  }
  for (int64_t i = 0; i < columns; ++i) {
    std::memcpy(to + 4 * i, sums + (vectors == 1 ? i : lane_of(i, kPanel)), 4);
  }
}

template <int kRows, int kVectors>
HWY_INLINE void finish_tile(const Requantize& finish, int64_t first, I (&sums)[kRows][kVectors],
                            std::byte* const* c, int64_t shift, int64_t columns) {
  if (finish.to != Requantize::To::bytes) {
    int32_t spilled[kRows][kPanel];
    RABBET_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      hn::StoreU(sums[i / kVectors][i % kVectors], kI,
                 spilled[i / kVectors] + i % kVectors * kLanes);
    }
    for (int i = 0; i < kRows; ++i) {
      finish_wide(finish, first, spilled[i], kVectors, c[i] + shift, columns);
    }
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
    if (kVectors == 2 && HWY_LIKELY(columns >= kPanel)) {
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
