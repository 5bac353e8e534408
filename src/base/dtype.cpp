#include "base/dtype.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "base/enum_table.h"
#include "base/error.h"
#include "base/small_float.h"

namespace rabbet {
namespace {

enum class NumberKind : uint8_t { signed_integer, unsigned_integer, floating };

struct DTypeRow {
  DType dtype;
  std::string_view name;
  NumberKind kind;
  int bits;
  double largest = 0;  // Of a float.
  // Of a float of at most 16 bits.
  uint16_t (*encode)(double) = nullptr;
  double (*decode)(uint16_t) = nullptr;
};

template <SmallFloat kFormat>
constexpr DTypeRow small_float_row(DType dtype, std::string_view name) {
  return {.dtype = dtype,
          .name = name,
          .kind = NumberKind::floating,
          .bits = kFormat.bits,
          .largest = decode_float<kFormat>(kFormat.largest_code()),
          .encode = encode_float<kFormat>,
          .decode = decode_float<kFormat>};
}

constexpr auto kDTypes = enum_table<kDTypeCount>(
    &DTypeRow::dtype,
    {
        {DType::f32, "float32", NumberKind::floating, 32, std::numeric_limits<float>::max()},
        {DType::f64, "float64", NumberKind::floating, 64, std::numeric_limits<double>::max()},
        small_float_row<kFloat16>(DType::f16, "float16"),
        small_float_row<kBFloat16>(DType::bf16, "bfloat16"),
        small_float_row<kFloat8E4M3>(DType::f8e4m3fn, "float8_e4m3fn"),
        small_float_row<kFloat8E4M3Uz>(DType::f8e4m3fnuz, "float8_e4m3fnuz"),
        small_float_row<kFloat8E5M2>(DType::f8e5m2, "float8_e5m2"),
        small_float_row<kFloat8E5M2Uz>(DType::f8e5m2fnuz, "float8_e5m2fnuz"),
        small_float_row<kFloat8E8M0>(DType::f8e8m0, "float8_e8m0fnu"),
        small_float_row<kFloat4E2M1>(DType::f4e2m1, "float4_e2m1fn"),
        {DType::i2, "int2", NumberKind::signed_integer, 2},
        {DType::i4, "int4", NumberKind::signed_integer, 4},
        {DType::i8, "int8", NumberKind::signed_integer, 8},
        {DType::i16, "int16", NumberKind::signed_integer, 16},
        {DType::i32, "int32", NumberKind::signed_integer, 32},
        {DType::i64, "int64", NumberKind::signed_integer, 64},
        {DType::u2, "uint2", NumberKind::unsigned_integer, 2},
        {DType::u4, "uint4", NumberKind::unsigned_integer, 4},
        {DType::u8, "uint8", NumberKind::unsigned_integer, 8},
        {DType::u16, "uint16", NumberKind::unsigned_integer, 16},
        {DType::u32, "uint32", NumberKind::unsigned_integer, 32},
        {DType::u64, "uint64", NumberKind::unsigned_integer, 64},
        {DType::boolean, "bool", NumberKind::unsigned_integer, 1},
        {DType::string, "string", NumberKind::unsigned_integer, 8 * sizeof(std::string)},
        {kInterned, "string", NumberKind::unsigned_integer, 32},
    });

const DTypeRow& row_of(DType dtype) { return kDTypes[static_cast<size_t>(dtype)]; }

int64_t wrap(const DTypeRow& row, int64_t value) {
  const int spare = 64 - row.bits;
  const uint64_t high = static_cast<uint64_t>(value) << spare;
  return row.kind == NumberKind::signed_integer ? static_cast<int64_t>(high) >> spare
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

uint64_t read_bits(const DTypeRow& row, const void* address) {
  if (row.bits == 64) return read<uint64_t>(address);
  if (row.bits == 32) return read<uint32_t>(address);
  return row.bits == 16 ? read<uint16_t>(address) : read<uint8_t>(address);
}

Scalar to_integer(double value, DType to) {
  if (std::isnan(value)) return {.whole = 0};
  if (value <= real(lowest(to), to)) return lowest(to);
  if (value >= real(highest(to), to)) return highest(to);
  return {.whole = to == DType::u64 ? static_cast<int64_t>(static_cast<uint64_t>(value))
                                    : static_cast<int64_t>(value)};
}

}  // namespace

std::string_view name_of(DType dtype) { return row_of(dtype).name; }
size_t size_of(DType dtype) { return (row_of(dtype).bits + 7) / 8; }
bool is_float(DType dtype) { return row_of(dtype).kind == NumberKind::floating; }
bool is_signed(DType dtype) { return row_of(dtype).kind == NumberKind::signed_integer; }
int bits_of(DType dtype) { return row_of(dtype).bits; }

Scalar lowest(DType dtype) {
  if (dtype == DType::f8e8m0) return {.real = 0x1p-127};
  if (is_float(dtype)) return {.real = -row_of(dtype).largest};
  return {.whole = is_signed(dtype) ? -highest(dtype).whole - 1 : 0};
}

Scalar highest(DType dtype) {
  if (is_float(dtype)) return {.real = row_of(dtype).largest};
  const int spare = 64 - bits_of(dtype) + (is_signed(dtype) ? 1 : 0);
  return {.whole = static_cast<int64_t>(~uint64_t{0} >> spare)};
}

Scalar load(DType dtype, const void* address) {
  if (dtype == DType::f32) return {.real = read<float>(address)};
  if (dtype == DType::f64) return {.real = read<double>(address)};
  const DTypeRow& row = row_of(dtype);
  const uint64_t bits = read_bits(row, address);
  if (is_float(dtype)) return {.real = row.decode(bits)};
  if (dtype == DType::boolean) return {.whole = bits != 0 ? 1 : 0};
  return {.whole = wrap(row, static_cast<int64_t>(bits))};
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
  const DTypeRow& row = row_of(dtype);
  const uint64_t bits = is_float(dtype) ? row.encode(value.real) : value.whole;
  if (row.bits == 64) return write(address, bits);
  if (row.bits == 32) return write(address, static_cast<uint32_t>(bits));
  if (row.bits == 16) return write(address, static_cast<uint16_t>(bits));
  write(address, static_cast<uint8_t>(bits & ((1U << row.bits) - 1)));
}

Scalar convert(Scalar value, DType from, DType to) {
  if (to == DType::boolean) {
    return {.whole = (is_float(from) ? value.real != 0 : value.whole != 0) ? 1 : 0};
  }
  if (!is_float(to)) {
    return is_float(from) ? to_integer(value.real, to)
                          : Scalar{.whole = wrap(row_of(to), value.whole)};
  }
  const double wide = is_float(from)       ? value.real
                      : from == DType::u64 ? static_cast<double>(static_cast<uint64_t>(value.whole))
                                           : static_cast<double>(value.whole);
  if (to == DType::f64) return {.real = wide};
  if (to == DType::f32) return {.real = static_cast<float>(wide)};
  return {.real = row_of(to).decode(row_of(to).encode(wide))};
}

Precision precision_named(std::string_view name) {
  if (name == "f32") return Precision::f32;
  if (name == "f16") return Precision::f16;
  if (name == "bf16") return Precision::bf16;
  fail(Error::Kind::argument, "precision must be 'f32', 'f16' or 'bf16', not '{}'", name);
}

}  // namespace rabbet
