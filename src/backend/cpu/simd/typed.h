// Loops for elements of any type. There are hundreds, so each takes only whole vectors itself, and
// all share the code for the ends of rows.
#pragma once

#include <utility>

#include "backend/cpu/simd/loops.h"
#include "backend/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {

// Few processors have no more than SSE4, so it goes without what few models need.
constexpr bool kHasRareLoops = HWY_TARGET != HWY_SSE4;

// The parts of Loops::find.
Loop find_arithmetic(Opcode opcode, DType dtype);
Loop find_conversion(DType from, DType to);
Loop find_function(Opcode opcode, DType dtype);

// Runs the last columns, which do not fill the `lanes` that `loop` takes at once. Byte i of `sizes`
// is the size of an element of block i.
void finish_rows(const Block* blocks, int64_t rows, int64_t columns, Loop loop, uint32_t sizes,
                 int64_t lanes);

// As many elements as a vector holds of the widest type in a formula.
template <class T, class Widest = T>
using LanesOf = hn::Rebind<T, hn::ScalableTag<Widest>>;

template <class Formula, class Widest, class Out, class... In, size_t... kIndex>
HWY_INLINE void sweep_typed(const Block* blocks, int64_t rows, int64_t columns, Loop self,
                            std::index_sequence<kIndex...> /*arguments*/) {
  constexpr LanesOf<Out, Widest> kOut;
  constexpr int64_t kStep = hn::MaxLanes(kOut);
  const int64_t whole = columns & -kStep;
  for (int64_t row = 0; row < rows && whole > 0; ++row) {
    Out* out = row_of<Out>(blocks[0], row);
    const std::byte* in[] = {row_of<std::byte>(blocks[kIndex + 1], row)...};
    const int64_t steps[] = {blocks[kIndex + 1].step * kStep...};
    for (const Out* const end = out + whole; out != end; out += kStep) {
      const auto y = Formula::of(
          kOut, hn::LoadU(LanesOf<In, Widest>(), reinterpret_cast<const In*>(in[kIndex]))...);
      hn::StoreU(y, kOut, out);
      ((in[kIndex] += steps[kIndex]), ...);
    }
  }
  constexpr uint32_t kSizes = (sizeof(Out) | ... | (sizeof(In) << 8 * (kIndex + 1)));
  if (whole < columns) finish_rows(blocks, rows, columns, self, kSizes, kStep);
}

// The Loop of `Formula::of(the result's tag, vectors...)`.
template <class Formula, class Widest, class Out, class... In>
void typed_loop(const Block* blocks, int64_t rows, int64_t columns) {
  sweep_typed<Formula, Widest, Out, In...>(blocks, rows, columns,
                                           typed_loop<Formula, Widest, Out, In...>,
                                           std::index_sequence_for<In...>());
}

// Gives `Finder::of<T>(key)` for the C++ type T of `dtype`, or null. A boolean is a byte.
template <class Finder, class Key>
Loop find_for_type(DType dtype, Key key) {
  using enum DType;
  if (dtype == f32) return Finder::template of<float>(key);
  if (dtype == i8) return Finder::template of<int8_t>(key);
  if (dtype == u8 || dtype == boolean) return Finder::template of<uint8_t>(key);
  if (dtype == i16) return Finder::template of<int16_t>(key);
  if (dtype == i32) return Finder::template of<int32_t>(key);
  if (dtype == i64) return Finder::template of<int64_t>(key);
  if constexpr (kHasRareLoops) {
    if (dtype == f64) return Finder::template of<double>(key);
    if (dtype == u16) return Finder::template of<uint16_t>(key);
    if (dtype == u32) return Finder::template of<uint32_t>(key);
    if (dtype == u64) return Finder::template of<uint64_t>(key);
  }
  return nullptr;
}

// Any number as another type, which must hold it unless both are integers; those wrap.
template <class D, class V>
HWY_INLINE hn::Vec<D> recast(D d, V x) {
  using To = hn::TFromD<D>;
  using From = hn::TFromV<V>;
  constexpr bool kToFloat = hwy::IsFloat<To>(), kFromFloat = hwy::IsFloat<From>();
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (kToFloat && kFromFloat) {
    if constexpr (sizeof(To) == 8) return hn::PromoteTo(d, x);
    if constexpr (sizeof(To) == 4) return hn::DemoteTo(d, x);
  } else if constexpr (kToFloat && sizeof(From) == 8) {
    return recast(d, hn::ConvertTo(hn::Rebind<double, D>(), x));
  } else if constexpr (kToFloat && std::is_same_v<From, uint32_t>) {
    // The low bits of 2^52 count whole numbers.
    constexpr hn::Rebind<double, D> kReal;
    const auto wide = hn::BitCast(kReal, hn::PromoteTo(hn::Rebind<uint64_t, D>(), x));
    return recast(d, hn::Or(wide, hn::Set(kReal, 0x1p52)) - hn::Set(kReal, 0x1p52));
  } else if constexpr (kToFloat) {
    const auto whole = recast(hn::Rebind<int32_t, D>(), x);
    if constexpr (sizeof(To) == 8) return hn::PromoteTo(d, whole);
    if constexpr (sizeof(To) == 4) return hn::ConvertTo(d, whole);
  } else if constexpr (kFromFloat) {
    // x is whole, and this sum has it in its low bits.
    static_assert(sizeof(To) < sizeof(From));
    constexpr hn::Rebind<From, D> kReal;
    const auto sum = x + hn::Set(kReal, sizeof(From) == 8 ? 0x1.8p52 : 0x1.8p23);
    return recast(d, hn::BitCast(hn::RebindToUnsigned<decltype(kReal)>(), sum));
  } else if constexpr (sizeof(To) == sizeof(From)) {
    return hn::BitCast(d, x);
#if HWY_TARGET == HWY_AVX3
  } else if constexpr (sizeof(To) == 1 && sizeof(From) == 4 && sizeof x == 64) {
    return hn::Vec<D>{_mm512_cvtepi32_epi8(x.raw)};  // Highway takes two shuffles.
#endif
  } else if constexpr (sizeof(To) < sizeof(From)) {
    const auto bits = hn::BitCast(hn::Rebind<hwy::MakeUnsigned<From>, D>(), x);
    return hn::BitCast(d, hn::TruncateTo(hn::RebindToUnsigned<D>(), bits));
  } else {
    constexpr size_t kNext = sizeof(From) == 4 ? 8 : std::min<size_t>(sizeof(To), 4);
    using Next = std::conditional_t<std::is_signed_v<From>, hwy::SignedFromSize<kNext>,
                                    hwy::UnsignedFromSize<kNext>>;
    return recast(d, hn::PromoteTo(hn::Rebind<Next, D>(), x));
  }
}

// A byte of 1 for each lane whose bits are all set, and of 0 for each with none.
template <class D, class V>
HWY_INLINE hn::Vec<D> truths(D d, V bits) {
  constexpr hn::RebindToUnsigned<hn::DFromV<V>> kBits;
  return recast(d, hn::And(hn::BitCast(kBits, bits), hn::Set(kBits, 1)));
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
