#include "backend/cpu/simd/loops.h"

#include <utility>

#include "backend/cpu/simd/copies.h"
#include "backend/cpu/simd/halves.h"
#include "backend/cpu/simd/math.h"
#include "backend/cpu/simd/twin.h"
#include "backend/cpu/simd/typed.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

template <class T>
using Tag = hn::Rebind<T, decltype(kF)>;
template <class T>
using V = hn::Vec<Tag<T>>;
using Byte = V<uint8_t>;

// The loop of a formula over vectors, whose signature gives the element types.
template <auto kFormula, class Out, class... In, size_t... kIndex>
HWY_INLINE void sweep(const Block* blocks, int64_t rows, int64_t columns,
                      std::index_sequence<kIndex...>) {
  const Block at[] = {blocks[0], blocks[kIndex + 1]...};
  for (int64_t row = 0; row < rows; ++row) {
    Out* out = row_of<Out>(at[0], row);
    const std::byte* in[] = {row_of<std::byte>(at[kIndex + 1], row)...};
    int64_t left = columns;
    for (; left >= kLanes; left -= kLanes, out += kLanes) {
      hn::StoreU(kFormula(hn::LoadU(Tag<In>(), reinterpret_cast<const In*>(in[kIndex]))...),
                 Tag<Out>(), out);
      ((in[kIndex] += at[kIndex + 1].step * kLanes), ...);
    }
    if (left > 0) {
      store_first(kFormula(load_first(Tag<In>(), reinterpret_cast<const In*>(in[kIndex]), left)...),
                  Tag<Out>(), out, left);
    }
  }
}

template <auto kFormula, class Out, class... In>
void vectors(const Block* blocks, int64_t rows, int64_t columns) {
  sweep<kFormula, Out, In...>(blocks, rows, columns, std::index_sequence_for<In...>());
}
template <auto kFormula>
constexpr Loop kUnary = vectors<kFormula, float, float>;
template <auto kFormula>
constexpr Loop kBinary = vectors<kFormula, float, float, float>;

HWY_INLINE F add(F a, F b) { return a + b; }
HWY_INLINE F sub(F a, F b) { return a - b; }
HWY_INLINE F mul(F a, F b) { return a * b; }
HWY_INLINE F div(F a, F b) { return a / b; }
HWY_INLINE F mul_add(F a, F b, F c) { return hn::MulAdd(a, b, c); }
HWY_INLINE F mul_add_relu(F a, F b, F c) { return at_least(splat(0), hn::MulAdd(a, b, c)); }
HWY_INLINE F prelu(F x, F slope) { return hn::IfThenElse(x < splat(0), x * slope, x); }
HWY_INLINE F gate(F x, F y, F limit) { return gated(x, y, limit); }
// These keep a NaN in any operand.
HWY_INLINE F least(F a, F b) { return hn::IfThenElse(hn::IsNaN(b), b, at_most(b, a)); }
HWY_INLINE F most(F a, F b) { return hn::IfThenElse(hn::IsNaN(b), b, at_least(b, a)); }
HWY_INLINE F between(F a, F low, F high) { return least(most(a, low), high); }
HWY_INLINE F neg(F a) { return hn::Neg(a); }
HWY_INLINE F abs(F a) { return hn::Abs(a); }
HWY_INLINE F sign(F a) {
  return hn::IfThenElse(hn::Abs(a) > splat(0), hn::CopySign(splat(1), a), a);
}
HWY_INLINE F floor(F a) { return hn::Floor(a); }
HWY_INLINE F ceil(F a) { return hn::Ceil(a); }
HWY_INLINE F round(F a) { return hn::Round(a); }
HWY_INLINE F sqrt(F a) { return hn::Sqrt(a); }
HWY_INLINE F rsqrt(F a) { return splat(1) / hn::Sqrt(a); }

HWY_INLINE Byte truth(hn::Mask<decltype(kF)> mask) {
#if HWY_TARGET == HWY_AVX3
  return Byte{_mm_maskz_set1_epi8(mask.raw, 1)};
#else
  return hn::DemoteTo(Tag<uint8_t>(), hn::IfThenElseZero(hn::RebindMask(kI, mask), hn::Set(kI, 1)));
#endif
}
HWY_INLINE Byte equal(F a, F b) { return truth(a == b); }
HWY_INLINE Byte not_equal(F a, F b) { return truth(hn::Not(a == b)); }
HWY_INLINE Byte less(F a, F b) { return truth(a < b); }
HWY_INLINE Byte less_equal(F a, F b) { return truth(a <= b); }
HWY_INLINE F select(Byte condition, F a, F b) {
  return hn::IfThenElse(hn::RebindMask(kF, hn::PromoteTo(kI, condition) == hn::Zero(kI)), b, a);
}

template <class T>
HWY_INLINE F to_float(V<T> a) {
  if constexpr (sizeof(T) == 4) {
    return hn::ConvertTo(kF, a);
  } else {
    return hn::ConvertTo(kF, hn::PromoteTo(kI, a));
  }
}

template <class T>
HWY_INLINE V<T> from_float(F a) {
  const F number = hn::IfThenZeroElse(hn::IsNaN(a), a);
  if constexpr (sizeof(T) == 4) {
    return hn::ConvertTo(kI, number);
  } else if constexpr (std::is_unsigned_v<T> && HWY_ARCH_X86) {
    // Of a NaN and a number, x86's maximum is the second.
    const F kept = hn::Min(hn::Max(a, splat(0)), splat(hwy::LimitsMax<T>()));
    return recast(Tag<T>(), truncated(kept));
  } else {
    const F kept = clamp(number, splat(hwy::LimitsMin<T>()), splat(hwy::LimitsMax<T>()));
    return recast(Tag<T>(), truncated(kept));
  }
}

template <class T>
HWY_INLINE V<T> quantized(F x, F scale, F zero) {
  return from_float<T>(hn::Round(x / scale) + zero);
}
template <class T>
HWY_INLINE F dequantized(V<T> x, F zero, F scale) {
  return (to_float<T>(x) - zero) * scale;
}

Loop find_quantize(DType to) {
  if (to == DType::u8) return vectors<quantized<uint8_t>, uint8_t, float, float, float>;
  if (to == DType::i8) return vectors<quantized<int8_t>, int8_t, float, float, float>;
  return to == DType::i16 ? vectors<quantized<int16_t>, int16_t, float, float, float> : nullptr;
}

Loop find_dequantize(DType from) {
  if (from == DType::u8) return vectors<dequantized<uint8_t>, float, uint8_t, float, float>;
  return from == DType::i8 ? vectors<dequantized<int8_t>, float, int8_t, float, float> : nullptr;
}

// SSE4 has no instruction for it, and leaves it to the scalar loop.
#if HWY_TARGET != HWY_SSE4
HWY_INLINE HalfBits to_float16(F a) {
  return hn::BitCast(kHalfBits, hn::DemoteTo(Tag<hwy::float16_t>(), a));
}
constexpr Loop kToFloat16 = vectors<to_float16, uint16_t, float>;
#else
constexpr Loop kToFloat16 = nullptr;
#endif

Loop find_cast(DType from, DType to) {
  using enum DType;
  if (to == f32 && (from == u8 || from == boolean))
    return vectors<to_float<uint8_t>, float, uint8_t>;
  if (to == f32 && from == i8) return vectors<to_float<int8_t>, float, int8_t>;
  if (to == f32 && from == i16) return vectors<to_float<int16_t>, float, int16_t>;
  if (to == f32 && from == i32) return vectors<to_float<int32_t>, float, int32_t>;
  if (to == f32 && from == f16) return vectors<from_float16, float, uint16_t>;
  if (to == f32 && from == bf16) return vectors<from_bfloat16, float, uint16_t>;
  if (from == f32 && to == f16) return kToFloat16;
  if (from == f32 && to == bf16) return vectors<to_bfloat16, uint16_t, float>;
  if (from == f32 && to == u8) return vectors<from_float<uint8_t>, uint8_t, float>;
  if (from == f32 && to == i8) return vectors<from_float<int8_t>, int8_t, float>;
  if (from == f32 && to == i16) return vectors<from_float<int16_t>, int16_t, float>;
  if (from == f32 && to == i32) return vectors<from_float<int32_t>, int32_t, float>;
  return find_conversion(from, to);
}

Loop find_float(Opcode opcode) {
  switch (opcode) {
    case Opcode::add:
      return kBinary<add>;
    case Opcode::sub:
      return kBinary<sub>;
    case Opcode::mul:
      return kBinary<mul>;
    case Opcode::div:
      return kBinary<div>;
    case Opcode::min:
      return kBinary<least>;
    case Opcode::max:
      return kBinary<most>;
    case Opcode::clamp:
      return vectors<between, float, float, float, float>;
    case Opcode::neg:
      return kUnary<neg>;
    case Opcode::abs:
      return kUnary<abs>;
    case Opcode::sign:
      return kUnary<sign>;
    case Opcode::floor:
      return kUnary<floor>;
    case Opcode::ceil:
      return kUnary<ceil>;
    case Opcode::round:
      return kUnary<round>;
    case Opcode::sqrt:
      return kUnary<sqrt>;
    case Opcode::rsqrt:
      return kUnary<rsqrt>;
    case Opcode::exp:
      return kUnary<exp>;
    case Opcode::log:
      return kUnary<log>;
    case Opcode::tanh:
      return kUnary<tanh>;
    case Opcode::erf:
      return kUnary<erf>;
    case Opcode::sigmoid:
      return kUnary<sigmoid>;
    case Opcode::softplus:
      return kUnary<softplus>;
    case Opcode::silu:
      return kUnary<silu>;
    case Opcode::hard_swish:
      return kUnary<hard_swish>;
    case Opcode::gelu:
      return kUnary<gelu>;
    case Opcode::gelu_tanh:
      return kUnary<gelu_tanh>;
    case Opcode::equal:
      return vectors<equal, uint8_t, float, float>;
    case Opcode::not_equal:
      return vectors<not_equal, uint8_t, float, float>;
    case Opcode::less:
      return vectors<less, uint8_t, float, float>;
    case Opcode::less_equal:
      return vectors<less_equal, uint8_t, float, float>;
    default:
      return find_function(opcode, DType::f32);
  }
}

Loop find(Opcode opcode, DType from, DType to) {
  if (opcode == Opcode::cast) return find_cast(from, to);
  if (opcode == Opcode::select && size_of(to) == 4)
    return vectors<select, float, uint8_t, float, float>;
  if (from == DType::f32 && opcode != Opcode::bitcast) return find_float(opcode);
  const Loop loop = find_arithmetic(opcode, from);
  return loop != nullptr ? loop : find_function(opcode, from);
}

}  // namespace

const Loops kLoops{.find = find,
                   .mul_add = vectors<mul_add, float, float, float, float>,
                   .mul_add_relu = vectors<mul_add_relu, float, float, float, float>,
                   .prelu = kBinary<prelu>,
                   .gate = vectors<gate, float, float, float, float>,
                   .find_quantize = find_quantize,
                   .find_dequantize = find_dequantize,
                   .interleave = interleave,
                   .copy = copy,
                   .spread = spread,
                   .copy_spans = copy_spans};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
