// Casts, but for the usual ones from and to float32.
#include <limits>

#include "backend/cpu/simd/typed.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

struct Recast {
  template <class D, class V>
  static HWY_INLINE auto of(D d, V x) {
    return recast(d, x);
  }
};

struct ToTruth {
  template <class D, class V>
  static HWY_INLINE auto of(D d, V x) {
    constexpr hn::DFromV<V> kFrom;
    return truths(d, hn::Not(hn::VecFromMask(kFrom, x == hn::Zero(kFrom))));
  }
};

// Toward zero and saturating; NaN gives 0.
struct Truncation {
  template <class D, class V>
  static HWY_INLINE auto of(D d, V x) {
    using Limits = std::numeric_limits<hn::TFromD<D>>;
    constexpr hn::Rebind<double, D> kReal;
    const auto wide = recast(kReal, x), number = hn::IfThenZeroElse(hn::IsNaN(wide), wide);
    if constexpr (Limits::digits > 32) {
      return hn::ConvertTo(d, number);
    } else {
      const auto low = hn::Set(kReal, Limits::lowest()), high = hn::Set(kReal, Limits::max());
      return recast(d, hn::Trunc(hn::Min(hn::Max(number, low), high)));
    }
  }
};

// SSE4 has no instruction for it. On the way through float32, the bits that it drops leave a trace
// in its last one, so that only the second rounding counts.
struct ToFloat16 {
  template <class D, class V>
  static HWY_INLINE auto of(D d, V x) {
    constexpr hn::Rebind<double, D> kReal;
    constexpr hn::Rebind<uint64_t, D> kBits;
    const auto dropped = hn::Set(kBits, (1 << 29) - 1), bits = hn::BitCast(kBits, recast(kReal, x));
    const auto odd = hn::AndNot(dropped, hn::Or(bits, hn::And(bits, dropped) + dropped));
    const auto single = recast(hn::Rebind<float, D>(), hn::BitCast(kReal, odd));
    return hn::BitCast(d, hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), single));
  }
};

template <class From>
struct ConversionFinder {
  template <class To>
  static Loop of(DType /*to*/) {
    using Widest = std::conditional_t<sizeof(To) < sizeof(From), From, To>;
    using ToBits = hwy::MakeUnsigned<To>;
    using FromBits = hwy::MakeUnsigned<From>;
    constexpr bool kFromFloat = hwy::IsFloat<From>();
    if constexpr (std::is_same_v<To, float> && sizeof(From) < 8) {
      if constexpr (std::is_same_v<From, uint16_t>) return typed_loop<Recast, float, To, From>;
      if constexpr (std::is_same_v<From, uint32_t>) return typed_loop<Recast, double, To, From>;
    } else if constexpr (hwy::IsFloat<To>()) {
      return typed_loop<Recast, double, To, From>;
    } else if constexpr (!kFromFloat) {
      using Source = std::conditional_t<sizeof(From) < sizeof(To), From, FromBits>;
      return typed_loop<Recast, hwy::MakeUnsigned<Widest>, ToBits, Source>;
    } else if constexpr (!std::is_same_v<To, uint64_t> &&
                         (sizeof(From) == 8 || sizeof(To) == 8 || std::is_same_v<To, uint16_t>)) {
      return typed_loop<Truncation, double, To, From>;
    }
    return nullptr;
  }
};

struct SourceFinder {
  template <class From>
  static Loop of(DType to) {
    using Signless = std::conditional_t<std::is_integral_v<From>, hwy::MakeUnsigned<From>, From>;
    if (to == DType::boolean) return typed_loop<ToTruth, Signless, uint8_t, Signless>;
    if constexpr (HWY_TARGET != HWY_SSE4 && !std::is_same_v<From, float>) {
      if (to == DType::f16) return typed_loop<ToFloat16, double, uint16_t, From>;
    }
    return find_for_type<ConversionFinder<From>>(to, to);
  }
};

}  // namespace

Loop find_conversion(DType from, DType to) { return find_for_type<SourceFinder>(from, to); }

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
