// Arithmetic, comparisons and choices, for every type but float32.
#include "backend/cpu/simd/typed.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// The compiler's own vectors have every operator for every width, which Highway's lack.
template <class V>
HWY_INLINE auto own(V x) {
  using Own [[gnu::vector_size(sizeof x.raw)]] = hn::TFromV<V>;
  return reinterpret_cast<Own>(x.raw);
}
template <class D, class Own>
HWY_INLINE hn::Vec<D> as_highway(D /*tag*/, Own x) {
  using Raw = decltype(hn::Vec<D>().raw);
  return hn::Vec<D>{reinterpret_cast<Raw>(x)};
}

// Where the sign plays no part, integers are unsigned: they wrap, and share their loops.
template <Opcode kOpcode>
struct Basic {
  using enum Opcode;

  template <class D, class V>
  static HWY_INLINE V of(D d, V x) {
    using T = hn::TFromV<V>;
    if constexpr (kOpcode == bitcast) return x;
    if constexpr (kOpcode == bit_not) return hn::Not(x);
    if constexpr (kOpcode == neg) return as_highway(d, -own(x));
    if constexpr (kOpcode == abs) return hn::Abs(x);
    if constexpr (kOpcode == sign)
      return as_highway(d, own(x) > 0 ? T{1} : own(x) < 0 ? static_cast<T>(-1) : own(x));
    if constexpr (kOpcode == floor) return hn::Floor(x);
    if constexpr (kOpcode == ceil) return hn::Ceil(x);
    if constexpr (kOpcode == round) return hn::Round(x);
    if constexpr (kOpcode == sqrt) return hn::Sqrt(x);
    if constexpr (kOpcode == rsqrt) return hn::Set(d, 1) / hn::Sqrt(x);
  }

  template <class D, class V>
  static HWY_INLINE V of(D d, V x, V y) {
    const auto a = own(x), b = own(y);
    if constexpr (kOpcode == add) return as_highway(d, a + b);
    if constexpr (kOpcode == sub) return as_highway(d, a - b);
    if constexpr (kOpcode == mul) return as_highway(d, a * b);
    if constexpr (kOpcode == div) return x / y;
    if constexpr (kOpcode == bit_and) return hn::And(x, y);
    if constexpr (kOpcode == bit_or) return hn::Or(x, y);
    if constexpr (kOpcode == bit_xor) return hn::Xor(x, y);
    if constexpr (kOpcode == min || kOpcode == max) {
      const V chosen = as_highway(d, kOpcode == min ? (a < b ? a : b) : (a > b ? a : b));
      if constexpr (hwy::IsFloat<hn::TFromV<V>>()) return hn::IfThenElse(hn::IsNaN(x), x, chosen);
      return chosen;
    }
  }

  template <class D, class V>
  static HWY_INLINE V of(D d, V x, V low, V high) {
    return Basic<min>::of(d, Basic<max>::of(d, x, low), high);
  }
};

template <Opcode kOpcode>
struct Comparison {
  template <class D, class V>
  static HWY_INLINE auto of(D d, V x, V y) {
    constexpr hn::RebindToSigned<hn::DFromV<V>> kBits;
    const auto a = own(x), b = own(y);
    if constexpr (kOpcode == Opcode::equal) return truths(d, as_highway(kBits, a == b));
    if constexpr (kOpcode == Opcode::not_equal) return truths(d, as_highway(kBits, a != b));
    if constexpr (kOpcode == Opcode::less) return truths(d, as_highway(kBits, a < b));
    if constexpr (kOpcode == Opcode::less_equal) return truths(d, as_highway(kBits, a <= b));
  }
};

struct Negation {
  template <class D, class V>
  static HWY_INLINE V of(D d, V truth) {
    return hn::Xor(truth, hn::Set(d, 1));
  }
};

struct Choice {
  template <class D, class Truths, class V>
  static HWY_INLINE V of(D d, Truths condition, V a, V b) {
    return hn::IfThenElse(recast(d, condition) == hn::Zero(d), b, a);
  }
};

// Only lanes of 32 bits and more can each be shifted by their own amount.
template <bool kLeft>
struct Shift {
  template <class D, class V>
  static HWY_INLINE V of(D d, V x, V by) {
    using T = hn::TFromV<V>;
    using Bits = hwy::UnsignedFromSize<std::max<size_t>(sizeof(T), 4)>;
    using Wide = std::conditional_t<std::is_signed_v<T>, hwy::MakeSigned<Bits>, Bits>;
    constexpr hn::Rebind<Wide, D> kWide;
    constexpr hn::Rebind<Bits, D> kBits;
    const auto last = hn::Set(kBits, 8 * sizeof(Bits) - 1), amount = recast(kBits, by);
    const auto most = hn::BitCast(kWide, hn::Min(amount, last));
    const auto y = hn::BitCast(kBits, kLeft ? recast(kWide, x) << most : recast(kWide, x) >> most);
    return recast(d, std::is_signed_v<T> ? y : hn::IfThenZeroElse(amount > last, y));
  }
};

// By squaring. A negative exponent gives 0, but for a base of 1 or -1.
struct WholePower {
  template <class D, class V>
  static HWY_INLINE V of(D d, V x, V exponent) {
    constexpr hn::RebindToUnsigned<D> kBits;
    const auto one = hn::Set(kBits, 1);
    auto base = own(hn::BitCast(kBits, x)), result = own(one);
    for (auto rest = hn::BitCast(kBits, exponent); !hn::AllTrue(kBits, rest == hn::Zero(kBits));
         rest = hn::ShiftRight<1>(rest), base *= base) {
      result *= own(hn::IfThenElse(hn::TestBit(rest, one), as_highway(kBits, base), one));
    }
    const auto vanishes = hn::AndNot(hn::Abs(x) == hn::Set(d, 1), exponent < hn::Zero(d));
    return hn::IfThenZeroElse(vanishes, as_highway(d, result));
  }
};

// Floats of twice the width hold all that is computed here, and truncate a quotient rightly.
template <Opcode kOpcode, class Real>
struct Quotient {
  template <class D, class V>
  static HWY_INLINE V of(D d, V x, V y) {
    constexpr hn::Rebind<Real, D> kReal;
    const auto a = recast(kReal, x), b = recast(kReal, y);
    const auto quotient = kOpcode == Opcode::mod ? hn::Floor(a / b) : hn::Trunc(a / b);
    const auto result = kOpcode == Opcode::div ? quotient : a - quotient * b;
    return recast(d, hn::IfThenZeroElse(b == hn::Zero(kReal), result));
  }
};

template <Opcode kOpcode>
void divide_wide(const Block* blocks, int64_t rows, int64_t columns) {
  const int64_t a_step = blocks[1].step / 8, b_step = blocks[2].step / 8;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t *as = row_of<int64_t>(blocks[1], row), *bs = row_of<int64_t>(blocks[2], row);
    auto* out = row_of<uint64_t>(blocks[0], row);
    for (int64_t i = 0; i < columns; ++i) {
      const int64_t a = as[i * a_step], b = bs[i * b_step];
      if (b == 0 || b == -1) {
        out[i] = kOpcode == Opcode::div ? static_cast<uint64_t>(a) * b : 0;
      } else if (kOpcode == Opcode::div) {
        out[i] = a / b;
      } else {
        const int64_t rest = a % b;
        out[i] = rest + (kOpcode == Opcode::mod && rest != 0 && (rest ^ b) < 0 ? b : 0);
      }
    }
  }
}

template <Opcode kOpcode, class T>
constexpr Loop division_loop() {
  using Real = std::conditional_t<sizeof(T) == 4, double, float>;
  constexpr Opcode kSame = kOpcode == Opcode::mod && !std::is_signed_v<T> ? Opcode::rem : kOpcode;
  if constexpr (sizeof(T) < 8) return typed_loop<Quotient<kSame, Real>, Real, T, T, T>;
  return std::is_same_v<T, int64_t> ? divide_wide<kOpcode> : nullptr;
}

template <class T, Opcode... kOpcodes>
HWY_INLINE void offer_unary(Opcode opcode, Loop& found) {
  ((found = opcode == kOpcodes ? typed_loop<Basic<kOpcodes>, T, T, T> : found), ...);
}
template <class T, Opcode... kOpcodes>
HWY_INLINE void offer_binary(Opcode opcode, Loop& found) {
  ((found = opcode == kOpcodes ? typed_loop<Basic<kOpcodes>, T, T, T, T> : found), ...);
}
template <class T, Opcode... kOpcodes>
HWY_INLINE void offer_comparisons(Opcode opcode, Loop& found) {
  ((found = opcode == kOpcodes ? typed_loop<Comparison<kOpcodes>, T, uint8_t, T, T> : found), ...);
}

struct ArithmeticFinder {
  template <class T>
  static Loop of(Opcode opcode) {
    using enum Opcode;
    using Bits = hwy::MakeUnsigned<T>;
    Loop found = nullptr;
    if (opcode == bitcast) return typed_loop<Basic<bitcast>, Bits, Bits, Bits>;
    if constexpr (!std::is_same_v<T, float>) {
      using Signless = std::conditional_t<std::is_integral_v<T>, Bits, T>;
      if (opcode == select) return typed_loop<Choice, Bits, Bits, uint8_t, Bits, Bits>;
      if (opcode == clamp) return typed_loop<Basic<clamp>, T, T, T, T, T>;
      offer_unary<Signless, neg>(opcode, found);
      offer_binary<Signless, add, sub, mul>(opcode, found);
      offer_comparisons<Signless, equal, not_equal>(opcode, found);
      offer_unary<T, sign>(opcode, found);
      offer_binary<T, min, max>(opcode, found);
      offer_comparisons<T, less, less_equal>(opcode, found);
      if constexpr (std::is_signed_v<T>) offer_unary<T, abs>(opcode, found);
    }
    if constexpr (std::is_same_v<T, double>) {
      offer_unary<T, floor, ceil, round, sqrt, rsqrt>(opcode, found);
      offer_binary<T, div>(opcode, found);
    } else if constexpr (std::is_integral_v<T>) {
      using Wide = hwy::UnsignedFromSize<std::max<size_t>(sizeof(T), 4)>;
      if (opcode == shift_left) return typed_loop<Shift<true>, Wide, Bits, Bits, Bits>;
      if (opcode == shift_right) return typed_loop<Shift<false>, Wide, T, T, T>;
      if constexpr (std::is_signed_v<T> && sizeof(T) >= 4) {
        if (opcode == pow) return typed_loop<WholePower, T, T, T, T>;
      }
      if (opcode == div) return division_loop<div, T>();
      if (opcode == rem) return division_loop<rem, T>();
      if (opcode == mod) return division_loop<mod, T>();
      if (opcode == abs && !std::is_signed_v<T>) return of<T>(bitcast);
      offer_unary<Bits, bit_not>(opcode, found);
      offer_binary<Bits, bit_and, bit_or, bit_xor>(opcode, found);
    }
    return found;
  }
};

}  // namespace

Loop find_arithmetic(Opcode opcode, DType dtype) {
  if (opcode == Opcode::bit_not && dtype == DType::boolean)
    return typed_loop<Negation, uint8_t, uint8_t, uint8_t>;
  const bool only_bits = opcode == Opcode::select || opcode == Opcode::bitcast;
  return find_for_type<ArithmeticFinder>(only_bits && size_of(dtype) == 2 ? DType::i16 : dtype,
                                         opcode);
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
