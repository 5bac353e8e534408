// Two vectors of floats as one of bfloat16, on processors that have instructions for those.
#pragma once

#include "backend/cpu/simd/halves.h"
#include "backend/cpu/simd/neon_tiles.h"

#if HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64
#define RABBET_BF16
HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {

constexpr hn::ScalableTag<uint16_t> kBf16;
using Bf16s = hn::Vec<decltype(kBf16)>;
constexpr int64_t kBf16Lanes = 2 * kLanes;

// To nearest, ties to even. Assembly needs no compiler flag.
HWY_INLINE Bf16s rounded(F lower, F upper) {
  Bf16s both;
#if HWY_ARCH_ARM
  asm(RABBET_ARM_8_6 "bfcvtn %0.4h, %1.4s\n\tbfcvtn2 %0.8h, %2.4s"
      : "=&w"(both.raw)
      : "w"(lower.raw), "w"(upper.raw));
#else
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both.raw) : "v"(lower.raw), "v"(upper.raw));
#endif
  return both;
}

// Up to n lanes, and zeros. AVX-512 does it by a mask, which needs no branch.
template <class D>
HWY_INLINE hn::Vec<D> load_some(D d, const hn::TFromD<D>* from, int64_t n) {
  constexpr int64_t kAll = hn::MaxLanes(D());
  if (HWY_ARCH_ARM && n >= kAll) return hn::LoadU(d, from);
  return load_first(d, from, std::clamp<int64_t>(n, 0, kAll));
}

template <class D>
HWY_INLINE void store_some(hn::Vec<D> v, D d, hn::TFromD<D>* to, int64_t n) {
  constexpr int64_t kAll = hn::MaxLanes(D());
  if (HWY_ARCH_ARM && n >= kAll) return hn::StoreU(v, d, to);
  store_first(v, d, to, std::clamp<int64_t>(n, 0, kAll));
}

HWY_INLINE F load_floats(const float* from, int64_t n) { return load_some(kF, from, n); }
HWY_INLINE F load_floats(const uint16_t* from, int64_t n) {
  return from_bfloat16(load_some(kHalfBits, from, n));
}

HWY_INLINE Bf16s load_bf16s(const uint16_t* from, int64_t n) { return load_some(kBf16, from, n); }
HWY_INLINE Bf16s load_bf16s(const float* from, int64_t n) {
  return rounded(load_some(kF, from, n), load_some(kF, from + kLanes, n - kLanes));
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
#endif
