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

constexpr float kLog2E = 1.44269504F;

// 2^(n + r) as 2^n times 2^r, for whole n in [-127, 128] and |r| <= 1/2. The ends give 0 and
// infinity.
struct Power {
  // Adding this leaves n + 127 in the low bits.
  static constexpr float kMagic = 0x1.8p23F + 127;

  HWY_INLINE Power(F shifted, F r)
      : whole(hn::BitCast(kF, hn::ShiftLeft<23>(hn::BitCast(kI, shifted)))),
        // A minimax fit, within 1e-7.
        fraction(polynomial(r, 1.F, 0.693146978F, 0.240222421F, 0.0555073374F, 0.00967151281F,
                            0.00132647272F)) {}
  F whole, fraction;
};

// 2^(x * factor). The rounding of `factor` adds an error of |x| / 4 units in the last place.
HWY_INLINE Power power(F x, float factor) {
  const F shifted = hn::MulAdd(x, splat(factor), splat(Power::kMagic));
  return {shifted, hn::MulAdd(x, splat(factor), splat(Power::kMagic) - shifted)};
}

// e^x, with ln 2 taken in two parts, so that no product rounds.
HWY_INLINE Power careful_power_of_e(F x) {
  const F shifted = hn::MulAdd(x, splat(kLog2E), splat(Power::kMagic));
  const F n = shifted - splat(Power::kMagic);
  const F r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  return {shifted, r * splat(kLog2E)};
}

// e^(sign * x). The short way needs a fused multiply-add.
HWY_INLINE Power power_of_e(F x, float sign) {
  return HWY_NATIVE_FMA != 0 ? power(x, sign * kLog2E) : careful_power_of_e(x * splat(sign));
}

// For softmax, where x is not positive. Below -87.7 it is 0.
HWY_INLINE F exp_of_negative(F x) {
  const Power p = power_of_e(at_least(splat(-88), x), 1);
  return p.whole * p.fraction;
}

// The square of e^(x/2) overflows and underflows where e^x does.
HWY_INLINE F exp(F x) {
  const Power p = careful_power_of_e(clamp(x * splat(0.5F), splat(-88), splat(88)));
  const F root = p.whole * p.fraction;
  return root * root;
}

// numerator / (1 + e^-x); the power overflows to infinity, so that a very negative x gives 0.
HWY_INLINE F over_one_plus_exp(F numerator, F x) {
  const Power p = power_of_e(clamp(x, splat(-88.9F), splat(88)), -1);
  return numerator / hn::MulAdd(p.whole, p.fraction, splat(1));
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

// The normal distribution's share beyond a, for a in [0, 8], within 4e-7: a minimax fit of its
// logarithm.
HWY_INLINE F normal_tail(F a) {
  const Power p = power(polynomial(a, -1.F, -1.15113738F, -0.458947977F, -0.0532036786F,
                                   0.00796425438F, -0.000739218236F, 3.02843628e-05F),
                        1);
  return p.whole * p.fraction;
}

HWY_INLINE F erf(F x) {
  const F a = hn::Abs(x);
  const F near_zero =
      a * polynomial(a * a, 1.12837917F, -0.376126389F, 0.112837917F, -0.0268661706F);
  return hn::CopySignToAbs(
      hn::IfThenElse(a < splat(0.25F), near_zero,
                     hn::NegMulAdd(splat(2), normal_tail(at_most(splat(8), a * splat(1.41421356F))),
                                   splat(1))),
      x);
}

HWY_INLINE F gelu(F x) {
  const F a = at_most(splat(8), hn::Abs(x));
  // max(x, 0), but NaN for minus infinity, as the formula is.
  const F positive = hn::MulAdd(hn::Abs(x), splat(0.5F), x * splat(0.5F));
  return hn::NegMulAdd(a, normal_tail(a), positive);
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
                    at_least(splat(0), x));
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
