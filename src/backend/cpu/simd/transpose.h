// Transposes a square of vectors in registers.
#pragma once

#include "backend/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {

// First within each 128 bits of four vectors, and then those parts among the vectors.
HWY_INLINE void transpose_square(F (&v)[kLanes]) {
  RABBET_UNROLL
  for (int i = 0; i < kLanes; i += 4) {
    const F a = hn::InterleaveLower(kF, v[i], v[i + 2]),
            b = hn::InterleaveLower(kF, v[i + 1], v[i + 3]);
    const F c = hn::InterleaveUpper(kF, v[i], v[i + 2]),
            d = hn::InterleaveUpper(kF, v[i + 1], v[i + 3]);
    v[i] = hn::InterleaveLower(kF, a, b);
    v[i + 1] = hn::InterleaveUpper(kF, a, b);
    v[i + 2] = hn::InterleaveLower(kF, c, d);
    v[i + 3] = hn::InterleaveUpper(kF, c, d);
  }
#if HWY_TARGET == HWY_AVX2
  RABBET_UNROLL
  for (int i = 0; i < 4; ++i) {
    const F lower = hn::ConcatLowerLower(kF, v[i + 4], v[i]);
    v[i + 4] = hn::ConcatUpperUpper(kF, v[i + 4], v[i]);
    v[i] = lower;
  }
#elif HWY_TARGET == HWY_AVX3
  constexpr int kEven = 0x88, kOdd = 0xdd;  // Parts 0 and 2 of both operands, or 1 and 3.
  RABBET_UNROLL
  for (int i = 0; i < 4; ++i) {
    const __m512 a = _mm512_shuffle_f32x4(v[i].raw, v[i + 4].raw, kEven);
    const __m512 b = _mm512_shuffle_f32x4(v[i + 8].raw, v[i + 12].raw, kEven);
    const __m512 c = _mm512_shuffle_f32x4(v[i].raw, v[i + 4].raw, kOdd);
    const __m512 d = _mm512_shuffle_f32x4(v[i + 8].raw, v[i + 12].raw, kOdd);
    v[i] = F{_mm512_shuffle_f32x4(a, b, kEven)};
    v[i + 4] = F{_mm512_shuffle_f32x4(c, d, kEven)};
    v[i + 8] = F{_mm512_shuffle_f32x4(a, b, kOdd)};
    v[i + 12] = F{_mm512_shuffle_f32x4(c, d, kOdd)};
  }
#endif
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
