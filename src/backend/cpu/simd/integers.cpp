// Integers come in several widths at once, so these loops work on blocks of a fixed length and
// leave the choice of vectors to the compiler.
#include "backend/cpu/simd/integers.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// A literal fills this many of the widest elements.
constexpr int64_t kBlock = 8;

template <Opcode kOpcode, class Out, class T>
HWY_INLINE Out formula(T a, T b) {
  using enum Opcode;
  using Unsigned = std::make_unsigned_t<T>;
  constexpr Unsigned kBits = 8 * sizeof(T);
  const uint64_t x = static_cast<Unsigned>(a);  // Sums and products wrap.
  const uint64_t y = static_cast<Unsigned>(b);
  if constexpr (kOpcode == add) return x + y;
  if constexpr (kOpcode == sub) return x - y;
  if constexpr (kOpcode == mul) return x * y;
  if constexpr (kOpcode == div) return b == 0 ? 0 : b == -1 ? -x : a / b;
  if constexpr (kOpcode == rem) return b == 0 || b == -1 ? 0 : a % b;
  if constexpr (kOpcode == mod) {
    const T rest = formula<rem, T>(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
  }
  if constexpr (kOpcode == min) return a < b ? a : b;
  if constexpr (kOpcode == max) return a < b ? b : a;
  if constexpr (kOpcode == bit_and) return a & b;
  if constexpr (kOpcode == bit_or) return a | b;
  if constexpr (kOpcode == shift_left) return y < kBits ? x << y : 0;
  if constexpr (kOpcode == shift_right && std::is_signed_v<T>)
    return a >> std::min<Unsigned>(y, kBits - 1);
  if constexpr (kOpcode == shift_right && !std::is_signed_v<T>) return y < kBits ? x >> y : 0;
  if constexpr (kOpcode == equal) return a == b;
  if constexpr (kOpcode == not_equal) return a != b;
  if constexpr (kOpcode == less) return a < b;
  if constexpr (kOpcode == less_equal) return a <= b;
}

template <Opcode kOpcode, class T>
HWY_INLINE T of_one(T a) {
  const T negated = formula<Opcode::sub, T, T>(0, a);
  if constexpr (kOpcode == Opcode::neg) return negated;
  if constexpr (kOpcode == Opcode::abs) return a < 0 ? negated : a;
  if constexpr (kOpcode == Opcode::sign) return std::clamp<T>(a, -1, 1);
}

// A `bool` is a byte that is written as 0 or 1.
template <class Out, class In>
HWY_INLINE auto converted(In a) {
  if constexpr (std::is_same_v<Out, bool>) {
    return static_cast<uint8_t>(a != 0);
  } else if constexpr (std::is_same_v<In, float>) {
    static_assert(std::is_same_v<Out, int64_t>);
    return a >= 0x1p63F ? INT64_MAX : a > -0x1p63F ? static_cast<Out>(a) : a < 0 ? INT64_MIN : 0;
  } else if constexpr (std::is_same_v<Out, float>) {
    return static_cast<float>(a);
  } else {
    return static_cast<Out>(a);
  }
}

template <class T>
HWY_INLINE T clamped(T a, T low, T high) {
  return formula<Opcode::min, T>(formula<Opcode::max, T>(a, low), high);
}

HWY_INLINE uint8_t chosen(uint8_t condition, uint8_t a, uint8_t b) {
  return condition != 0 ? a : b;
}

template <class T>
HWY_INLINE T element(const Block& block, int64_t row, int64_t column, int64_t i) {
  return reinterpret_cast<const T*>(block.data + row * block.pitch + column * block.step)[i];
}

template <auto kFormula, class... In, size_t... kIndex>
HWY_INLINE void sweep_integers(const Block* blocks, int64_t rows, int64_t columns,
                               std::index_sequence<kIndex...> /*arguments*/) {
  using Out = decltype(kFormula(In()...));
  const Block at[] = {blocks[0], blocks[kIndex + 1]...};
  for (int64_t row = 0; row < rows; ++row) {
    auto* out = reinterpret_cast<Out*>(at[0].data + row * at[0].pitch);
    int64_t c = 0;
    for (; c + kBlock <= columns; c += kBlock) {
      Out results[kBlock];
      for (int i = 0; i < kBlock; ++i)
        results[i] = kFormula(element<In>(at[kIndex + 1], row, c, i)...);
      std::memcpy(out + c, results, sizeof results);
    }
    for (; c < columns; ++c) out[c] = kFormula(element<In>(at[kIndex + 1], row, c, 0)...);
  }
}

template <auto kFormula, class... In>
void integer_loop(const Block* blocks, int64_t rows, int64_t columns) {
  sweep_integers<kFormula, In...>(blocks, rows, columns, std::index_sequence_for<In...>());
}

// The compiler makes no vectors of what mixes bytes with 64 bits, so those two kinds are spelt out.
constexpr hn::ScalableTag<int64_t> kWide;
constexpr hn::Rebind<uint8_t, decltype(kWide)> kWideTruths;
constexpr int64_t kWideLanes = hn::MaxLanes(kWide);

HWY_INLINE auto load_wide(const Block& block, int64_t row, int64_t column) {
  return hn::LoadU(kWide, reinterpret_cast<const int64_t*>(block.data + row * block.pitch +
                                                           column * block.step));
}

template <Opcode kOpcode>
void compare_wide(const Block* blocks, int64_t rows, int64_t columns) {
  constexpr hn::RebindToUnsigned<decltype(kWide)> kBits;
  const Block to = blocks[0], a = blocks[1], b = blocks[2];
  for (int64_t row = 0; row < rows; ++row) {
    auto* out = row_of<uint8_t>(to, row);
    int64_t c = 0;
    for (; c + kWideLanes <= columns; c += kWideLanes) {
      const auto x = load_wide(a, row, c), y = load_wide(b, row, c);
      const auto holds = kOpcode == Opcode::equal       ? x == y
                         : kOpcode == Opcode::not_equal ? hn::Not(x == y)
                         : kOpcode == Opcode::less      ? x < y
                                                        : hn::Not(y < x);
      const auto ones = hn::BitCast(kBits, hn::IfThenElseZero(holds, hn::Set(kWide, 1)));
      hn::StoreU(hn::TruncateTo(kWideTruths, ones), kWideTruths, out + c);
    }
    for (; c < columns; ++c)
      out[c] =
          formula<kOpcode, uint8_t>(element<int64_t>(a, row, c, 0), element<int64_t>(b, row, c, 0));
  }
}

void select_wide(const Block* blocks, int64_t rows, int64_t columns) {
  constexpr hn::Rebind<int32_t, decltype(kWide)> kHalves;
  const Block to = blocks[0], test = blocks[1], a = blocks[2], b = blocks[3];
  for (int64_t row = 0; row < rows; ++row) {
    auto* out = row_of<int64_t>(to, row);
    const auto* truths = row_of<uint8_t>(test, row);
    int64_t c = 0;
    for (; c + kWideLanes <= columns; c += kWideLanes) {
      const auto bytes = hn::LoadU(kWideTruths, truths + c * test.step);
      const auto fails = hn::PromoteTo(kWide, hn::PromoteTo(kHalves, bytes)) == hn::Zero(kWide);
      hn::StoreU(hn::IfThenElse(fails, load_wide(b, row, c), load_wide(a, row, c)), kWide, out + c);
    }
    for (; c < columns; ++c)
      out[c] = element<int64_t>(truths[c * test.step] != 0 ? a : b, row, c, 0);
  }
}

template <class T, class Out, Opcode... kOpcodes>
Loop find_among(Opcode opcode) {
  Loop found = nullptr;
  ((found = opcode == kOpcodes ? integer_loop<formula<kOpcodes, Out, T>, T, T> : found), ...);
  return found;
}

template <class In>
Loop find_integer_cast(DType to) {
  if (to == DType::boolean) return integer_loop<converted<bool, In>, In>;
  if (to == DType::i64) return integer_loop<converted<int64_t, In>, In>;
  if constexpr (std::is_integral_v<In>) {
    if (to == DType::i32) return integer_loop<converted<int32_t, In>, In>;
    if (to == DType::i16) return integer_loop<converted<int16_t, In>, In>;
    if (to == DType::i8 || to == DType::u8) return integer_loop<converted<uint8_t, In>, In>;
  }
  return nullptr;
}

template <class T>
Loop find_typed(Opcode opcode, DType to) {
  using enum Opcode;
  if (opcode == cast) return find_integer_cast<T>(to);
  if (opcode == clamp) return integer_loop<clamped<T>, T, T, T>;
  if constexpr (sizeof(T) >= 4) {  // Positions and sizes have these types.
    if (opcode == neg) return integer_loop<of_one<neg, T>, T>;
    if (opcode == abs) return integer_loop<of_one<abs, T>, T>;
    if (opcode == sign) return integer_loop<of_one<sign, T>, T>;
    if (const Loop loop = find_among<T, T, div, rem, mod>(opcode)) return loop;
  }
  if constexpr (sizeof(T) == 8) {
    if (opcode == equal) return compare_wide<equal>;
    if (opcode == not_equal) return compare_wide<not_equal>;
    if (opcode == less) return compare_wide<less>;
    if (opcode == less_equal) return compare_wide<less_equal>;
  } else if (is_comparison(opcode)) {
    return find_among<T, uint8_t, equal, not_equal, less, less_equal>(opcode);
  }
  return find_among<T, T, add, sub, mul, min, max, bit_and, bit_or, shift_left, shift_right>(
      opcode);
}

}  // namespace

Loop find_integer(Opcode opcode, DType from, DType to) {
  using enum DType;
  if (opcode == Opcode::select) {
    if (size_of(to) == 1) return integer_loop<chosen, uint8_t, uint8_t, uint8_t>;
    return size_of(to) == 8 ? select_wide : nullptr;
  }
  if (from == boolean && (is_comparison(opcode) || opcode == Opcode::bit_xor))
    return find_typed<uint8_t>(opcode == Opcode::bit_xor ? Opcode::not_equal : opcode, to);
  if (opcode == Opcode::cast) {
    if (from == f32) return find_integer_cast<float>(to);
    if (from == boolean) return find_integer_cast<uint8_t>(to);
    if (from == i16) return find_integer_cast<int16_t>(to);
    if (from == i64 && to == f32) return integer_loop<converted<float, int64_t>, int64_t>;
  }
  if (from == i64) return find_typed<int64_t>(opcode, to);
  if (from == i32) return find_typed<int32_t>(opcode, to);
  if (from == i8) return find_typed<int8_t>(opcode, to);
  return from == u8 ? find_typed<uint8_t>(opcode, to) : nullptr;
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
