// The float formats of at most 16 bits, and conversion between their codes and doubles.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

namespace rabbet {

struct SmallFloat {
  // Which codes are not finite numbers.
  enum class Specials : uint8_t {
    ieee,            // The top exponent holds infinity and NaN.
    all_ones_nan,    // Of either sign.
    minus_zero_nan,  // So there is one zero.
    none,
  };

  int bits;
  int mantissa;  // Without one there is no sign or zero either: a code is a power of two.
  int bias;
  Specials specials;

  constexpr uint32_t sign_bit() const { return mantissa > 0 ? 1U << (bits - 1) : 0; }
  constexpr uint32_t all_ones() const { return (1U << bits) - 1 - sign_bit(); }
  constexpr uint32_t top_exponent() const { return all_ones() >> mantissa << mantissa; }
  constexpr uint32_t largest_code() const {
    if (specials == Specials::ieee) return top_exponent() - 1;
    return specials == Specials::all_ones_nan ? all_ones() - 1 : all_ones();
  }

  // Given `sign_bit()` or 0: what a number beyond the largest becomes, and what NaN becomes.
  constexpr uint32_t overflow_code(uint32_t sign) const {
    if (specials == Specials::ieee) return sign | top_exponent();
    return specials == Specials::minus_zero_nan ? sign_bit() : sign | all_ones();
  }
  constexpr uint32_t nan_code(uint32_t sign) const {
    if (specials == Specials::ieee) return sign | top_exponent() | 1U << (mantissa - 1);
    return specials == Specials::all_ones_nan ? sign | all_ones() : sign_bit();
  }
};

inline constexpr SmallFloat kFloat16{16, 10, 15, SmallFloat::Specials::ieee};
inline constexpr SmallFloat kBFloat16{16, 7, 127, SmallFloat::Specials::ieee};
inline constexpr SmallFloat kFloat8E4M3{8, 3, 7, SmallFloat::Specials::all_ones_nan};
inline constexpr SmallFloat kFloat8E4M3Uz{8, 3, 8, SmallFloat::Specials::minus_zero_nan};
inline constexpr SmallFloat kFloat8E5M2{8, 2, 15, SmallFloat::Specials::ieee};
inline constexpr SmallFloat kFloat8E5M2Uz{8, 2, 16, SmallFloat::Specials::minus_zero_nan};
inline constexpr SmallFloat kFloat8E8M0{8, 0, 127, SmallFloat::Specials::all_ones_nan};
inline constexpr SmallFloat kFloat4E2M1{4, 1, 1, SmallFloat::Specials::none};

namespace binary64 {

constexpr int kMantissa = 52, kBias = 1023;
constexpr uint64_t kSignBit = uint64_t{1} << 63;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

constexpr uint64_t bits(double value) { return std::bit_cast<uint64_t>(value); }
// Within the range of normal doubles.
constexpr double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + kBias) << kMantissa);
}

}  // namespace binary64

// Rounds to nearest: a tie goes to even, or upward between powers of two. A float is exact as a
// double, so it too is rounded only once.
template <SmallFloat kFormat>
constexpr uint16_t encode_float(double value) {
  constexpr int kDropped = binary64::kMantissa - kFormat.mantissa;
  constexpr uint64_t kHalfStep = uint64_t{1} << (kDropped - 1);
  // Subtracting it from a double's bits gives the exponent this format's bias.
  constexpr uint64_t kRebias = binary64::bits(binary64::power_of_two(-kFormat.bias));
  const uint64_t magnitude = binary64::bits(value) & ~binary64::kSignBit;
  const uint32_t sign = magnitude != binary64::bits(value) ? kFormat.sign_bit() : 0;

  if constexpr (kFormat.mantissa == 0) {
    if (!(value > 0)) return kFormat.nan_code(0);
    const uint64_t code = (std::max(magnitude, kRebias) - kRebias + kHalfStep) >> kDropped;
    return code > kFormat.largest_code() ? kFormat.overflow_code(0) : code;
  } else {
    constexpr double kSmallestNormal = binary64::power_of_two(1 - kFormat.bias);
    if (magnitude < binary64::bits(kSmallestNormal)) {
      // Its last bit is worth one subnormal step, so the sum's low bits are the rounded code.
      constexpr double kAddend = kSmallestNormal * binary64::power_of_two(kDropped);
      const uint64_t code =
          binary64::bits(std::bit_cast<double>(magnitude) + kAddend) - binary64::bits(kAddend);
      if (code == 0 && kFormat.specials == SmallFloat::Specials::minus_zero_nan) return 0;
      return sign | code;
    }
    // Just under half a step carries whatever is past a tie, and an odd last bit carries the tie.
    const uint64_t last_kept = magnitude >> kDropped & 1;
    const uint64_t code = (magnitude - kRebias + kHalfStep - 1 + last_kept) >> kDropped;
    if (code <= kFormat.largest_code()) return sign | code;
    return magnitude > binary64::bits(binary64::kInfinity) ? kFormat.nan_code(sign)
                                                           : kFormat.overflow_code(sign);
  }
}

// Exact. Bits above the format's own are ignored.
template <SmallFloat kFormat>
constexpr double decode_float(uint16_t code) {
  constexpr int kAdded = binary64::kMantissa - kFormat.mantissa;
  constexpr uint64_t kRebias = binary64::bits(binary64::power_of_two(-kFormat.bias));
  if (kFormat.specials == SmallFloat::Specials::minus_zero_nan && code == kFormat.sign_bit()) {
    return binary64::kNan;
  }
  const uint64_t magnitude = code & kFormat.all_ones();
  double value = std::bit_cast<double>((magnitude << kAdded) + kRebias);
  if (magnitude > kFormat.largest_code()) {
    const bool infinite =
        kFormat.specials == SmallFloat::Specials::ieee && magnitude == kFormat.top_exponent();
    value = infinite ? binary64::kInfinity : binary64::kNan;
  } else if (kFormat.mantissa > 0 && magnitude >> kFormat.mantissa == 0) {
    constexpr double kSubnormalStep = binary64::power_of_two(1 - kFormat.bias - kFormat.mantissa);
    value = static_cast<int>(magnitude) * kSubnormalStep;
  }
  const uint64_t sign = (code & kFormat.sign_bit()) != 0 ? binary64::kSignBit : 0;
  return std::bit_cast<double>(binary64::bits(value) | sign);
}

}  // namespace rabbet
