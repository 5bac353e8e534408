// Widens float16 and bfloat16, given as their bits. It is exact, also while denormals are flushed.
#pragma once

#include "backend/cpu/simd/gemm.h"
#include "backend/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {

constexpr hn::Rebind<uint16_t, decltype(kF)> kHalfBits;
using HalfBits = hn::Vec<decltype(kHalfBits)>;

HWY_INLINE F from_float16(HalfBits half) {
#if HWY_TARGET == HWY_AVX3
  return F{_mm512_cvtph_ps(half.raw)};
#elif HWY_TARGET == HWY_AVX2
  return F{_mm256_cvtph_ps(half.raw)};
#elif HWY_ARCH_ARM
  return F(vcvt_f32_f16(vreinterpret_f16_u16(half.raw)));
#else
  // Highway's own would make finite numbers of infinities and NaN.
  const I bits = hn::PromoteTo(kI, half);
  const I magnitude = hn::And(bits, hn::Set(kI, 0x7fff));
  const I normal =
      hn::ShiftLeft<13>(magnitude) + hn::IfThenElse(magnitude < hn::Set(kI, 0x7c00),
                                                    hn::Set(kI, 112 << 23), hn::Set(kI, 224 << 23));
  const F value =
      hn::IfThenElse(hn::RebindMask(kF, magnitude < hn::Set(kI, 0x400)),
                     hn::ConvertTo(kF, magnitude) * splat(0x1p-24F), hn::BitCast(kF, normal));
  return hn::CopySignToAbs(value, hn::BitCast(kF, hn::ShiftLeft<16>(bits)));
#endif
}

HWY_INLINE F from_bfloat16(HalfBits half) {
  return hn::BitCast(kF, hn::ShiftLeft<16>(hn::PromoteTo(kI, half)));
}

// To nearest even. A NaN is made quiet, or it could lose all that tells it from infinity.
HWY_INLINE HalfBits to_bfloat16(F x) {
  constexpr hn::RebindToUnsigned<decltype(kF)> kBits;
  const auto bits = hn::BitCast(kBits, x);
  const auto last_kept = hn::And(hn::ShiftRight<16>(bits), hn::Set(kBits, 1));
  const auto rounded =
      hn::IfThenElse(hn::RebindMask(kBits, hn::IsNaN(x)), hn::Or(bits, hn::Set(kBits, 1 << 22)),
                     bits + hn::Set(kBits, 0x7fff) + last_kept);
  return hn::TruncateTo(kHalfBits, hn::ShiftRight<16>(rounded));
}

// Vector j comes from `address(j)`. The type is looked at once for all, and not by a template,
// which would double the code of each kernel.
template <int kCount, class Address>
HWY_INLINE void load_halves(DType dtype, F (&to)[kCount], const Address& address) {
  if (dtype == DType::f16) {
    RABBET_UNROLL
    for (int j = 0; j < kCount; ++j) to[j] = from_float16(hn::LoadU(kHalfBits, address(j)));
  } else {
    RABBET_UNROLL
    for (int j = 0; j < kCount; ++j) to[j] = from_bfloat16(hn::LoadU(kHalfBits, address(j)));
  }
}

// The first vector, of any type and with its scales.
HWY_INLINE F load_packed(PackedFloats from) {
  if (!from.is_narrow()) return load(from.as<float>());
  F wide[1];
  load_halves(from.dtype, wide, [&](int) { return from.as<uint16_t>(); });
  return from.scales != nullptr ? wide[0] * load(from.scales) : wide[0];
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
