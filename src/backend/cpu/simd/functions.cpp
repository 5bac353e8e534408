// The rarer functions of float32, and those of float64. Each formula holds for the usual arguments
// and gives NaN for the rest, which then get the opcode's scalar meaning.
#include <cmath>
#include <numbers>

#include "backend/cpu/simd/typed.h"
// After the other Highway headers.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// Highway's range reduction holds only so far.
constexpr float kMostReducedAngle = 30000;
// e to these powers is a normal float32, or float64.
constexpr float kMostSingleExponent = 87, kMostDoubleExponent = 700;

template <class D, class V>
HWY_INLINE V only_if(D d, hn::Mask<D> holds, V y) {
  return hn::IfThenElse(holds, y, hn::Set(d, NAN));
}
template <class D, class V>
HWY_INLINE V if_within(D d, V x, hn::TFromD<D> limit, V y) {
  return only_if(d, hn::Abs(x) < hn::Set(d, limit), y);
}

template <Opcode kOpcode, class D, class V>
HWY_INLINE V usually(D d, V x) {
  using enum Opcode;
  const V one = hn::Set(d, 1);
  if constexpr (kOpcode == sin) return if_within(d, x, kMostReducedAngle, hn::Sin(d, x));
  if constexpr (kOpcode == cos) return if_within(d, x, kMostReducedAngle, hn::Cos(d, x));
  if constexpr (kOpcode == tan) return usually<sin>(d, x) / hn::Cos(d, x);
  if constexpr (kOpcode == asin) return if_within(d, x, 1, hn::Asin(d, x));
  if constexpr (kOpcode == acos) return if_within(d, x, 1, hn::Acos(d, x));
  if constexpr (kOpcode == atan) return if_within(d, x, 0x1p100F, hn::Atan(d, x));
  if constexpr (kOpcode == sinh) return if_within(d, x, kMostSingleExponent, hn::Sinh(d, x));
  if constexpr (kOpcode == cosh) {
    const V e = hn::Exp(d, hn::Abs(x));
    return if_within(d, x, kMostSingleExponent, (e + one / e) * hn::Set(d, 0.5));
  }
  if constexpr (kOpcode == asinh) return if_within(d, x, 0x1p100F, hn::Asinh(d, x));
  if constexpr (kOpcode == acosh)
    return only_if(d, hn::And(x > one, x < hn::Set(d, 0x1p100F)), hn::Acosh(d, x));
  if constexpr (kOpcode == atanh) return if_within(d, x, 1, hn::Atanh(d, x));
  if constexpr (kOpcode == exp) return if_within(d, x, kMostDoubleExponent, hn::Exp(d, x));
  if constexpr (kOpcode == log)
    return only_if(d, hn::And(x > hn::Zero(d), hn::IsFinite(x)), hn::Log(d, x));
  if constexpr (kOpcode == tanh) return if_within(d, x, kMostDoubleExponent, hn::Tanh(d, x));
  if constexpr (kOpcode == sigmoid) return one / (one + usually<exp>(d, hn::Neg(x)));
  if constexpr (kOpcode == gelu_tanh) {
    // (1 + tanh u) / 2 = sigmoid(2 u)
    const V scale = hn::Set(d, 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
    return x * usually<sigmoid>(d, scale * x * (one + hn::Set(d, 0.044715) * x * x));
  }
}

// Of float32 values, as float64: that leaves digits to spare.
template <Opcode kOpcode, class D, class V>
HWY_INLINE V usually(D d, V a, V b) {
  const V zero = hn::Zero(d), half = hn::Set(d, 0.5);
  if constexpr (kOpcode == Opcode::pow) {
    const V size =
        hn::IfThenZeroElse(hn::And(a == zero, b > zero),
                           usually<Opcode::exp>(d, b * usually<Opcode::log>(d, hn::Abs(a))));
    const auto whole = hn::Floor(b) == b, even = hn::Floor(b * half) == b * half;
    const V y = hn::IfThenElse(hn::AndNot(even, whole), hn::CopySignToAbs(size, a), size);
    return only_if(d, hn::Or(whole, a >= zero), y);
  } else if constexpr (kOpcode == Opcode::atan2) {
    const V ratio = a / b, angle = if_within(d, ratio, 0x1p300, hn::Atan(d, ratio));
    const V turned = angle + hn::CopySignToAbs(hn::Set(d, std::numbers::pi), a);
    return hn::IfThenElse(b > zero, angle, turned);
  } else {
    // A fused product makes it exact for float64 too. Rounding may make the quotient one too large.
    const V ratio = a / b, left = hn::NegMulAdd(hn::Trunc(ratio), b, a);
    const V kept = hn::IfThenElse(hn::CopySign(left, a) == left, left, left + hn::CopySign(b, a));
    const V rest = hn::CopySign(if_within(d, ratio, 0x1p50, kept), a);
    return kOpcode == Opcode::mod ? hn::IfThenElse(hn::CopySign(rest, b) == rest, rest, rest + b)
                                  : rest;
  }
}

template <class T>
HWY_NOINLINE void mend(Opcode opcode, const T* a, const T* b, T* y, size_t lanes) {
  for (size_t i = 0; i < lanes; ++i) {
    if (std::isnan(y[i])) y[i] = static_cast<T>(info(opcode).real(a[i], b[i], 0));
  }
}

template <Opcode kOpcode>
struct Function {
  template <class D, class V>
  static HWY_INLINE V of(D d, V x) {
    return mended(d, x, x, usually<kOpcode>(d, x));
  }

  template <class D, class V>
  static HWY_INLINE V of(D d, V a, V b) {
    constexpr hn::Rebind<double, D> kReal;
    return mended(d, a, b, recast(d, usually<kOpcode>(kReal, recast(kReal, a), recast(kReal, b))));
  }

  template <class D, class V>
  static HWY_INLINE V mended(D d, V a, V b, V y) {
    if (HWY_LIKELY(hn::AllFalse(d, hn::IsNaN(y)))) return y;
    hn::TFromD<D> lanes[3][hn::MaxLanes(D())];
    hn::StoreU(a, d, lanes[0]);
    hn::StoreU(b, d, lanes[1]);
    hn::StoreU(y, d, lanes[2]);
    mend(kOpcode, lanes[0], lanes[1], lanes[2], hn::MaxLanes(d));
    return hn::LoadU(d, lanes[2]);
  }
};

template <class T, Opcode... kOpcodes>
Loop find_unary(Opcode opcode) {
  Loop found = nullptr;
  ((found = opcode == kOpcodes ? typed_loop<Function<kOpcodes>, T, T, T> : found), ...);
  return found;
}

template <Opcode kOpcode, class T = float>
constexpr Loop kOfTwo = typed_loop<Function<kOpcode>, double, T, T, T>;

}  // namespace

Loop find_function(Opcode opcode, DType dtype) {
  using enum Opcode;
  if constexpr (kHasRareLoops) {
    if (dtype == DType::f64 && opcode == rem) return kOfTwo<rem, double>;
    if (dtype == DType::f64 && opcode == mod) return kOfTwo<mod, double>;
    if (dtype == DType::f64)
      return find_unary<double, sin, cos, exp, log, tanh, sigmoid, gelu_tanh>(opcode);
  }
  if (dtype != DType::f32) return nullptr;
  if (opcode == pow) return kOfTwo<pow>;
  if constexpr (kHasRareLoops) {
    if (opcode == atan2) return kOfTwo<atan2>;
    if (opcode == rem) return kOfTwo<rem>;
    if (opcode == mod) return kOfTwo<mod>;
    if (const Loop loop =
            find_unary<float, tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh>(opcode))
      return loop;
  }
  return find_unary<float, sin, cos>(opcode);
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
