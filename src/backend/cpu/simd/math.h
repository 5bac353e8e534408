// Elementary functions on vectors, within a few units in the last place unless a comment says more.
#pragma once

#include <limits>

#include "backend/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// c0 + x (c1 + x (...))
template <class... Rest>
HWY_INLINE F polynomial(F x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(c0);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(c0));
  }
}

// e^x for x in [-88, 88]; below -87.7 it is 0. x = n ln 2 + r, and e^r is its Taylor series.
HWY_INLINE F exp_in_range(F x) {
  const F magic = splat(0x1.8p23F + 127);  // Adding it leaves n + 127 in the low bits.
  const F shifted = hn::MulAdd(x, splat(1.44269504F), magic);
  const F n = shifted - magic;
  const F r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  const F scale = hn::BitCast(kF, hn::ShiftLeft<23>(hn::BitCast(kI, shifted)));
  return polynomial(r, 1.F, 1.F, 0.5F, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720) * scale;
}

// For softmax, where x is not positive.
HWY_INLINE F exp_of_negative(F x) { return exp_in_range(hn::Max(splat(-88), x)); }

// The square of e^(x/2) overflows and underflows where e^x does.
HWY_INLINE F exp(F x) {
  const F root = exp_in_range(clamp(x * splat(0.5F), splat(-88), splat(88)));
  return root * root;
}

// e^-x overflows to infinity beyond 88.4, so that a very negative x gives 0.
HWY_INLINE F over_one_plus_exp(F numerator, F x) {
  return numerator / (splat(1) + exp_in_range(clamp(hn::Neg(x), splat(-88), splat(88.9F))));
}
HWY_INLINE F sigmoid(F x) { return over_one_plus_exp(splat(1), x); }
HWY_INLINE F silu(F x) { return over_one_plus_exp(x, x); }
HWY_INLINE F gelu_tanh(F x) {
  return over_one_plus_exp(x, x * polynomial(x * x, 1.59576912F, 0.0713548163F));
}
HWY_INLINE F hard_swish(F x) { return x * clamp(polynomial(x, 0.5F, 1.F / 6), splat(0), splat(1)); }

HWY_INLINE F tanh(F x) {
  const F a = hn::Abs(x);
  const F e = exp_of_negative(a * splat(-2));
  const F near_zero = a * polynomial(a * a, 1.F, -1.F / 3, 2.F / 15, -17.F / 315);
  return hn::CopySignToAbs(
      hn::IfThenElse(a < splat(0.2F), near_zero, (splat(1) - e) / (splat(1) + e)), x);
}

// 1 - erf(a) for a >= 0, within 2e-7: Abramowitz and Stegun, 7.1.26.
HWY_INLINE F erfc_of_positive(F a) {
  const F t = splat(1) / polynomial(a, 1.F, 0.3275911F);
  return t * polynomial(t, 0.254829592F, -0.284496736F, 1.421413741F, -1.453152027F, 1.061405429F) *
         exp_of_negative(hn::Neg(a) * a);
}

HWY_INLINE F erf(F x) {
  const F a = hn::Abs(x);
  const F near_zero =
      a * polynomial(a * a, 1.12837917F, -0.376126389F, 0.112837917F, -0.0268661706F);
  return hn::CopySignToAbs(
      hn::IfThenElse(a < splat(0.25F), near_zero, splat(1) - erfc_of_positive(a)), x);
}

HWY_INLINE F gelu(F x) {
  const F a = hn::Min(splat(20), hn::Abs(x));
  return hn::MulAdd(a * splat(-0.5F), erfc_of_positive(a * splat(0.707106781F)),
                    hn::Max(splat(0), x));
}

// x = m 2^e with m near 1, and ln m = 2 atanh((m - 1) / (m + 1)) as a series.
HWY_INLINE F log(F x) {
  const auto tiny = x < splat(0x1p-126F);
  const I bits = hn::BitCast(kI, hn::IfThenElse(tiny, x * splat(0x1p24F), x));
  const I e = hn::ShiftRight<23>(bits - hn::BitCast(kI, splat(0.707106781F)));
  const F m = hn::BitCast(kF, bits - hn::ShiftLeft<23>(e));
  const F s = (m - splat(1)) / (m + splat(1));
  const F result =
      hn::MulAdd(hn::ConvertTo(kF, e) - hn::IfThenElseZero(tiny, splat(24)), splat(0.693147181F),
                 s * polynomial(s * s, 2.F, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9));
  // The square root of 0, of infinity and of what is negative or NaN leads to their logarithms.
  const F special = hn::IfThenElse(x == splat(0), splat(-kInfinity), hn::Sqrt(x));
  return hn::IfThenElse(hn::And(x > splat(0), x < splat(kInfinity)), result, special);
}

HWY_INLINE F softplus(F x) {
  const F e = exp_of_negative(hn::Neg(hn::Abs(x)));
  const F s = e / (e + splat(2));
  return hn::MulAdd(s,
                    polynomial(s * s, 2.F, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9, 2.F / 11, 2.F / 13),
                    hn::Max(splat(0), x));
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
