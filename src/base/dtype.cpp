#include "base/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace rabbet {
namespace {

// What the bit patterns beyond the finite numbers mean; `whole` and `natural` are integers.
enum class Coding : uint8_t {
  whole,
  natural,
  ieee,      // The top exponent holds infinity and NaN.
  top_nan,   // All ones is NaN.
  one_zero,  // Minus zero is NaN.
  finite,
  power,  // No sign, mantissa or zero; all ones is NaN.
};

struct Format {
  std::string_view name;
  int bits;
  Coding coding;
  int mantissa = 0, bias = 0;
  double largest = 0;
};

constexpr std::array<Format, kDTypeCount> kFormats{{
    {"float32", 32, Coding::ieee, 23, 127, std::numeric_limits<float>::max()},
    {"float16", 16, Coding::ieee, 10, 15, 65504},
    {"bfloat16", 16, Coding::ieee, 7, 127, 0x1.fep127},
    {"float64", 64, Coding::ieee, 52, 1023, std::numeric_limits<double>::max()},
    {"int8", 8, Coding::whole},
    {"uint8", 8, Coding::natural},
    {"int16", 16, Coding::whole},
    {"uint16", 16, Coding::natural},
    {"int32", 32, Coding::whole},
    {"uint32", 32, Coding::natural},
    {"int64", 64, Coding::whole},
    {"uint64", 64, Coding::natural},
    {"bool", 1, Coding::natural},
    {"int4", 4, Coding::whole},
    {"uint4", 4, Coding::natural},
    {"int2", 2, Coding::whole},
    {"uint2", 2, Coding::natural},
    {"float8_e4m3fn", 8, Coding::top_nan, 3, 7, 448},
    {"float8_e4m3fnuz", 8, Coding::one_zero, 3, 8, 240},
    {"float8_e5m2", 8, Coding::ieee, 2, 15, 57344},
    {"float8_e5m2fnuz", 8, Coding::one_zero, 2, 16, 57344},
    {"float8_e8m0fnu", 8, Coding::power, 0, 127, 0x1p127},
    {"float4_e2m1fn", 4, Coding::finite, 1, 1, 6},
}};

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

const Format& format(DType dtype) { return kFormats[static_cast<size_t>(dtype)]; }

// 2^exponent, within the range of normal doubles.
double power_of_two(int64_t exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

// For floats of at most 16 bits.
double decode(const Format& f, uint32_t code) {
  if (f.coding == Coding::power) return code == 255 ? kNan : power_of_two(int64_t{code} - f.bias);
  const uint32_t sign = 1U << (f.bits - 1);
  const uint32_t magnitude = code & (sign - 1);
  if (f.coding == Coding::one_zero && code == sign) return kNan;
  const uint32_t one = 1U << f.mantissa;
  const int64_t exponent = magnitude >> f.mantissa;
  const uint32_t fraction = magnitude & (one - 1);
  double value = (exponent > 0 ? one + fraction : fraction) *
                 power_of_two(std::max<int64_t>(exponent, 1) - f.bias - f.mantissa);
  if (value > f.largest) value = f.coding == Coding::ieee && fraction == 0 ? kInfinity : kNan;
  return (code & sign) != 0 ? -value : value;
}

uint32_t encode(const Format& f, double value) {
  if (f.coding == Coding::power) {
    if (!(value > 0) || std::isinf(value)) return 255;
    return std::clamp(std::ilogb(value / 0.75) + f.bias, 0, 255);
  }
  const uint32_t sign_bit = 1U << (f.bits - 1);
  const uint32_t sign = std::signbit(value) ? sign_bit : 0;
  const uint32_t top_exponent = (sign_bit - 1) >> f.mantissa << f.mantissa;
  const double magnitude = std::min(std::abs(value), 2 * f.largest);
  const int exponent = std::max(std::ilogb(magnitude > 0 ? magnitude : 0x1p-1000), 1 - f.bias);
  const double steps = std::nearbyint(magnitude * power_of_two(f.mantissa - exponent));
  const bool nan = std::isnan(value);
  if (nan || steps * power_of_two(exponent - f.mantissa) > f.largest) {
    if (f.coding == Coding::ieee) return sign | top_exponent | (nan ? 1U << (f.mantissa - 1) : 0);
    if (f.coding == Coding::one_zero || (nan && f.coding == Coding::finite)) return sign_bit;
    return sign | (sign_bit - 1);
  }
  const uint32_t code = ((exponent + f.bias - 1) << f.mantissa) + static_cast<uint32_t>(steps);
  return code == 0 && f.coding == Coding::one_zero ? 0 : sign | code;
}

int64_t wrap(const Format& f, int64_t value) {
  const int spare = 64 - f.bits;
  const uint64_t high = static_cast<uint64_t>(value) << spare;
  return f.coding == Coding::whole ? static_cast<int64_t>(high) >> spare
                                   : static_cast<int64_t>(high >> spare);
}

template <class T>
T read(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
void write(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

uint64_t read_bits(const Format& f, const void* address) {
  if (f.bits == 64) return read<uint64_t>(address);
  if (f.bits == 32) return read<uint32_t>(address);
  return f.bits == 16 ? read<uint16_t>(address) : read<uint8_t>(address);
}

Scalar to_integer(double value, DType to) {
  if (std::isnan(value)) return {.whole = 0};
  if (value <= real(lowest(to), to)) return lowest(to);
  if (value >= real(highest(to), to)) return highest(to);
  return {.whole = to == DType::u64 ? static_cast<int64_t>(static_cast<uint64_t>(value))
                                    : static_cast<int64_t>(value)};
}

}  // namespace

std::string_view name_of(DType dtype) { return format(dtype).name; }
size_t size_of(DType dtype) { return (format(dtype).bits + 7) / 8; }
bool is_float(DType dtype) { return format(dtype).coding >= Coding::ieee; }
bool is_signed(DType dtype) { return format(dtype).coding == Coding::whole; }
int bits_of(DType dtype) { return format(dtype).bits; }

Scalar lowest(DType dtype) {
  if (dtype == DType::f8e8m0) return {.real = 0x1p-127};
  if (is_float(dtype)) return {.real = -format(dtype).largest};
  return {.whole = is_signed(dtype) ? -highest(dtype).whole - 1 : 0};
}

Scalar highest(DType dtype) {
  if (is_float(dtype)) return {.real = format(dtype).largest};
  const int spare = 64 - bits_of(dtype) + (is_signed(dtype) ? 1 : 0);
  return {.whole = static_cast<int64_t>(~uint64_t{0} >> spare)};
}

Scalar load(DType dtype, const void* address) {
  if (dtype == DType::f32) return {.real = read<float>(address)};
  if (dtype == DType::f64) return {.real = read<double>(address)};
  const Format& f = format(dtype);
  const uint64_t bits = read_bits(f, address);
  if (is_float(dtype)) return {.real = decode(f, bits)};
  if (dtype == DType::boolean) return {.whole = bits != 0 ? 1 : 0};
  return {.whole = wrap(f, static_cast<int64_t>(bits))};
}

void load(DType dtype, const void* address, int64_t stride, int64_t count, Scalar* values) {
  const auto* bytes = static_cast<const std::byte*>(address);
  const int64_t step = stride * static_cast<int64_t>(size_of(dtype));
  if (dtype == DType::f32) {
    for (int64_t i = 0; i < count; ++i) values[i].real = read<float>(bytes + i * step);
  } else {
    for (int64_t i = 0; i < count; ++i) values[i] = load(dtype, bytes + i * step);
  }
}

void store(DType dtype, void* address, Scalar value) {
  if (dtype == DType::f32) return write(address, static_cast<float>(value.real));
  if (dtype == DType::f64) return write(address, value.real);
  const Format& f = format(dtype);
  const uint64_t bits = is_float(dtype) ? encode(f, value.real) : value.whole;
  if (f.bits == 64) return write(address, bits);
  if (f.bits == 32) return write(address, static_cast<uint32_t>(bits));
  if (f.bits == 16) return write(address, static_cast<uint16_t>(bits));
  write(address, static_cast<uint8_t>(bits & ((1U << f.bits) - 1)));
}

Scalar convert(Scalar value, DType from, DType to) {
  if (to == DType::boolean) {
    return {.whole = (is_float(from) ? value.real != 0 : value.whole != 0) ? 1 : 0};
  }
  if (!is_float(to)) {
    return is_float(from) ? to_integer(value.real, to)
                          : Scalar{.whole = wrap(format(to), value.whole)};
  }
  const double wide = is_float(from)       ? value.real
                      : from == DType::u64 ? static_cast<double>(static_cast<uint64_t>(value.whole))
                                           : static_cast<double>(value.whole);
  if (to == DType::f64) return {.real = wide};
  if (to == DType::f32) return {.real = static_cast<float>(wide)};
  return {.real = decode(format(to), encode(format(to), wide))};
}

}  // namespace rabbet
