#include <cmath>

#include "backend/gpu/writer/scalars.h"
#include "base/enum_table.h"

namespace rabbet::gpu {
namespace {

struct TypeSpelling {
  DType dtype;
  std::string_view suffix = {}, registers = {}, memory = {};
};

constexpr auto kTypes = enum_table<kDTypeCount>(&TypeSpelling::dtype,
                                                {
                                                    {DType::f32, "f32", "float", "float"},
                                                    {DType::f16, "f16", "float", "ushort"},
                                                    {DType::bf16, "bf16", "float", "ushort"},
                                                    {DType::f64, "f64", "double", "double"},
                                                    {DType::i8, "i8", "signed char", "signed char"},
                                                    {DType::u8, "u8", "uchar", "uchar"},
                                                    {DType::i16, "i16", "short", "short"},
                                                    {DType::u16, "u16", "ushort", "ushort"},
                                                    {DType::i32, "i32", "int", "int"},
                                                    {DType::u32, "u32", "uint", "uint"},
                                                    {DType::i64, "i64", "long", "long"},
                                                    {DType::u64, "u64", "ulong", "ulong"},
                                                    {DType::boolean, "bool", "uchar", "uchar"},
                                                    {DType::i4, "i4", "signed char", "uchar"},
                                                    {DType::u4, "u4", "uchar", "uchar"},
                                                    {DType::i2, "i2", "signed char", "uchar"},
                                                    {kInterned, "string", "uint", "uint"},
                                                    {DType::u2, "u2", "uchar", "uchar"},
                                                    // Kernels do not have these.
                                                    {DType::f8e4m3fn},
                                                    {DType::f8e4m3fnuz},
                                                    {DType::f8e5m2},
                                                    {DType::f8e5m2fnuz},
                                                    {DType::f8e8m0},
                                                    {DType::f4e2m1},
                                                    {DType::string},
                                                });

const TypeSpelling& spelling_of(DType dtype) { return kTypes[static_cast<size_t>(dtype)]; }

bool is_part_of_byte(DType dtype) { return is_integer(dtype) && bits_of(dtype) < 8; }

std::string call(KernelText& source, std::string_view result, const std::string& name,
                 std::string_view parameter, std::string_view body, const std::string& argument) {
  source.function(result, name, fmt::format("{} a", parameter), body);
  return fmt::format("{}({})", name, argument);
}

std::string same_bits(KernelText& source, const std::string& value, DType from, DType to) {
  if (memory_type(from) == memory_type(to)) return value;
  return call(source, memory_type(to), fmt::format("{}_as_{}", suffix(from), suffix(to)),
              memory_type(from),
              fmt::format("union {{ {} from; {} to; }} bits = {{a}};\nreturn bits.to;",
                          memory_type(from), memory_type(to)),
              value);
}

// Toward zero, saturating; NaN gives 0.
std::string real_to_whole(KernelText& source, const std::string& value, DType from, DType to) {
  std::string body = fmt::format(
      "if (a != a) return 0;\nreturn a <= ({0}){1} ? {1} : a >= ({0}){2} ? {2} : ({3})a;",
      register_type(from), literal(lowest(to), to), literal(highest(to), to), register_type(to));
  if (from != DType::f64 && bits_of(to) == 8 && !source.dialect.float_to_byte.empty()) {
    body = fmt::format(fmt::runtime(source.dialect.float_to_byte), is_signed(to) ? 's' : 'u');
  }
  return call(source, register_type(to), fmt::format("{}_to_{}", suffix(from), suffix(to)),
              register_type(from), body, value);
}

std::string real_literal(double value, bool wide) {
  if (std::isnan(value)) return wide ? "(double)NAN" : "NAN";
  if (std::isinf(value)) {
    return fmt::format("{}{}INFINITY", wide ? "(double)" : "", value < 0 ? "-" : "");
  }
  std::string digits =
      wide ? fmt::format("{}", value) : fmt::format("{}", static_cast<float>(value));
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  return wide ? digits : digits + "f";
}

}  // namespace

bool has_spelling(DType dtype) { return !spelling_of(dtype).suffix.empty(); }
std::string_view register_type(DType dtype) { return spelling_of(dtype).registers; }
std::string_view memory_type(DType dtype) { return spelling_of(dtype).memory; }
std::string_view suffix(DType dtype) { return spelling_of(dtype).suffix; }

std::string literal(Scalar value, DType dtype) {
  if (is_float(dtype)) return real_literal(value.real, dtype == DType::f64);
  if (dtype == DType::u64) return fmt::format("{}ul", static_cast<uint64_t>(value.whole));
  const std::string_view mark = dtype == DType::i64 ? "l" : dtype == DType::u32 ? "u" : "";
  // C has no negative literals, and the lowest integer's magnitude does not fit its type.
  if (is_signed(dtype) && bits_of(dtype) >= 32 && value.whole == lowest(dtype).whole) {
    return fmt::format("({}{} - 1)", value.whole + 1, mark);
  }
  return fmt::format("{}{}", value.whole, mark);
}

std::string unpacked(KernelText& source, DType dtype, const std::string& stored) {
  if (dtype == DType::f16) {
    return call(source, "float", "half_to_float", "ushort", source.dialect.half_to_float, stored);
  }
  if (dtype == DType::bf16) {
    return same_bits(source, fmt::format("(uint){} << 16", stored), DType::u32, DType::f32);
  }
  if (is_part_of_byte(dtype) && is_signed(dtype)) {
    return fmt::format("(({0} ^ {1}) - {1})", stored, 1 << (bits_of(dtype) - 1));
  }
  return stored;
}

std::string packed(KernelText& source, DType dtype, const std::string& value) {
  if (dtype == DType::f16) {
    return call(source, "ushort", "float_to_half", "float", source.dialect.float_to_half, value);
  }
  if (dtype == DType::bf16) {
    return call(source, "ushort", "float_to_bfloat", "float", source.dialect.float_to_bfloat,
                value);
  }
  if (is_part_of_byte(dtype)) return fmt::format("(({}) & {})", value, (1 << bits_of(dtype)) - 1);
  return value;
}

std::string cast(KernelText& source, const std::string& value, DType from, DType to) {
  if (from == to) return value;
  if (to == DType::boolean) return fmt::format("({} != 0)", value);
  if (is_float(from) && !is_float(to)) return real_to_whole(source, value, from, to);
  const bool same = register_type(from) == register_type(to);
  const std::string wide = same ? value : fmt::format("({}){}", register_type(to), value);
  return unpacked(source, to, packed(source, to, wide));
}

std::string bitcast(KernelText& source, const std::string& value, DType from, DType to) {
  return unpacked(source, to, same_bits(source, packed(source, from, value), from, to));
}

}  // namespace rabbet::gpu
