// Included first by each file of simd/: Highway's vectors for the instruction set being compiled.
// Such a file keeps its code between HWY_BEFORE_NAMESPACE() and HWY_AFTER_NAMESPACE(), in the
// namespace rabbet::cpu::RABBET_ISA. It fills the table of routines that its header declares, and
// kernels include only those headers.
#pragma once

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kF;
constexpr hn::ScalableTag<int32_t> kI;
using F = hn::Vec<decltype(kF)>;
using I = hn::Vec<decltype(kI)>;
constexpr int64_t kLanes = hn::MaxLanes(kF);
constexpr int kRegisters = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;

HWY_INLINE F splat(float value) { return hn::Set(kF, value); }
HWY_INLINE F load(const float* from) { return hn::LoadU(kF, from); }
HWY_INLINE void store(F v, float* to) { hn::StoreU(v, kF, to); }

// The first n lanes, fewer than all, and zeros; no byte beyond them is touched.
template <class D>
HWY_INLINE hn::Vec<D> load_first(D d, const hn::TFromD<D>* from, int64_t n) {
  if constexpr (HWY_TARGET == HWY_AVX3 || (HWY_TARGET == HWY_AVX2 && sizeof *from == 4)) {
    return hn::MaskedLoad(hn::FirstN(d, n), d, from);
  } else {
    HWY_ALIGN hn::TFromD<D> lanes[hn::MaxLanes(D())] = {};
    for (size_t i = 0; i + 1 < hn::MaxLanes(D()); ++i) {
      if (static_cast<int64_t>(i) < n) lanes[i] = from[i];
    }
    return hn::Load(d, lanes);
  }
}

template <class D>
HWY_INLINE void store_first(hn::Vec<D> v, D d, hn::TFromD<D>* to, int64_t n) {
  if constexpr (HWY_TARGET == HWY_AVX3) {
    hn::BlendedStore(v, hn::FirstN(d, n), d, to);
  } else if constexpr (hn::MaxLanes(D()) > 1) {
    // By halves: AVX2's masked store is slow on some processors.
    constexpr hn::Half<D> kHalf;
    constexpr int64_t kHalfLanes = hn::MaxLanes(kHalf);
    auto rest = hn::LowerHalf(kHalf, v);
    if ((n & kHalfLanes) != 0) {
      hn::StoreU(rest, kHalf, to);
      to += kHalfLanes;
      rest = hn::UpperHalf(kHalf, v);
    }
    store_first(rest, kHalf, to, n & (kHalfLanes - 1));
  }
}

// Up to n lanes.
HWY_INLINE F load(const float* from, int64_t n) {
  return HWY_LIKELY(n >= kLanes) ? load(from) : load_first(kF, from, n);
}
HWY_INLINE void store(F v, float* to, int64_t n) {
  if (HWY_LIKELY(n >= kLanes)) return store(v, to);
  store_first(v, kF, to, n);
}

// sum += a * b, in the sum's own register. Left to choose among the three forms of x86's
// instruction, GCC moves the sums of a full tile around, and spills them.
HWY_INLINE void add_product(F& sum, F a, F b) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// NEON multiplies by one lane of a register, so `a` need not be broadcast.
HWY_INLINE void add_product(F& sum, float a, F b) {
#if HWY_ARCH_ARM
  asm volatile("fmla %0.4s, %2.4s, %1.s[0]" : "+w"(sum.raw) : "w"(a), "w"(b.raw));
#else
  add_product(sum, splat(a), b);
#endif
}

// A NaN in x stays one. x86 gives the second operand; on Arm, Highway's Max would drop it.
#if HWY_ARCH_ARM
HWY_INLINE F at_least(F low, F x) { return F(vmaxq_f32(low.raw, x.raw)); }
HWY_INLINE F at_most(F high, F x) { return F(vminq_f32(high.raw, x.raw)); }
#else
HWY_INLINE F at_least(F low, F x) { return hn::Max(low, x); }
HWY_INLINE F at_most(F high, F x) { return hn::Min(high, x); }
#endif
HWY_INLINE F clamp(F x, F low, F high) { return at_most(high, at_least(low, x)); }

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

// Toward zero, likewise.
HWY_INLINE I truncated(F x) {
#if HWY_TARGET == HWY_AVX3
  return I{_mm512_cvttps_epi32(x.raw)};
#elif HWY_TARGET == HWY_AVX2
  return I{_mm256_cvttps_epi32(x.raw)};
#else
  return hn::ConvertTo(kI, x);
#endif
}

// Unrolls the loop after it, so that arrays of vectors stay in registers.
#define RABBET_UNROLL _Pragma("GCC unroll 36")

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
