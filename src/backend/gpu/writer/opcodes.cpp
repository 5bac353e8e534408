#include "backend/gpu/writer/scalars.h"
#include "base/enum_table.h"
#include "base/error.h"

namespace rabbet::gpu {
namespace {

// A spelling is an expression of {0}, {1} and {2}, or, if it has a semicolon, the body of a
// function of a, b and c. {T} is the type, {U} an unsigned type that holds it, {bits} its width,
// and {f} the suffix of its literals.
struct Spelling {
  Opcode opcode;
  std::string_view real = {}, whole = {};
  std::string_view quick = {};  // For float, where float16's accuracy is enough.
};

constexpr std::string_view kSelect = "{0} ? {1} : {2}";

constexpr auto kSpellings = enum_table<kOpcodeCount>(
    &Spelling::opcode,
    {
        // These need more than a pattern, and the writer spells them itself.
        {Opcode::input},
        {Opcode::literal},
        {Opcode::cast},
        {Opcode::bitcast},
        {Opcode::select, kSelect, kSelect},
        // Signed overflow is undefined in C, so integers wrap as unsigned ones.
        {Opcode::add, "{0} + {1}", "({T})(({U}){0} + ({U}){1})"},
        {Opcode::sub, "{0} - {1}", "({T})(({U}){0} - ({U}){1})"},
        {Opcode::mul, "{0} * {1}", "({T})(({U}){0} * ({U}){1})"},
        {Opcode::div, "{0} / {1}", "return b == 0 ? 0 : b < 0 && b == -1 ? ({T})-({U})a : a / b;"},
        {Opcode::rem, "fmod({0}, {1})", "return b == 0 || (b < 0 && b == -1) ? 0 : a % b;"},
        {Opcode::mod, "const {T} r = fmod(a, b);\nreturn r != 0 && (r < 0) != (b < 0) ? r + b : r;",
         "const {T} r = b == 0 || (b < 0 && b == -1) ? 0 : a % b;\n"
         "return r != 0 && (r < 0) != (b < 0) ? r + b : r;"},
        {Opcode::pow, "pow({0}, {1})",
         "if (b < 0) return a == 1 ? 1 : a != -1 ? 0 : b & 1 ? -1 : 1;\n"
         "{U} power = 1;\n"
         "for ({U} base = a; b != 0; b >>= 1, base *= base) power *= b & 1 ? base : 1;\n"
         "return power;"},
        {Opcode::atan2, "atan2({0}, {1})"},
        {Opcode::min, "return b < a || b != b ? b : a;", "return b < a ? b : a;"},
        {Opcode::max, "return b > a || b != b ? b : a;", "return b > a ? b : a;"},
        {Opcode::clamp, "a = b > a || b != b ? b : a;\nreturn c < a || c != c ? c : a;",
         "a = b > a ? b : a;\nreturn c < a ? c : a;"},
        {Opcode::neg, "-({0})", "({T})-({U}){0}"},
        {Opcode::abs, "fabs({0})", "return a < 0 ? ({T})-({U})a : a;"},
        {Opcode::sign, "return a > 0 ? 1 : a < 0 ? -1 : a;", "({0} > 0) - ({0} < 0)"},
        {Opcode::floor, "floor({0})", "{0}"},
        {Opcode::ceil, "ceil({0})", "{0}"},
        {Opcode::round, "rint({0})", "{0}"},
        {Opcode::sqrt, "sqrt({0})"},
        {Opcode::rsqrt, "rsqrt({0})"},
        {Opcode::exp, "exp({0})", {}, "quick_exp({0})"},
        {Opcode::log, "log({0})"},
        {Opcode::sin, "sin({0})"},
        {Opcode::cos, "cos({0})"},
        {Opcode::tan, "tan({0})"},
        {Opcode::asin, "asin({0})"},
        {Opcode::acos, "acos({0})"},
        {Opcode::atan, "atan({0})"},
        {Opcode::sinh, "sinh({0})"},
        {Opcode::cosh, "cosh({0})"},
        // Some drivers' tanh gives NaN for large arguments.
        {Opcode::tanh, "return a > 20 ? 1 : a < -20 ? -1 : tanh(a);"},
        {Opcode::asinh, "asinh({0})"},
        {Opcode::acosh, "acosh({0})"},
        {Opcode::atanh, "atanh({0})"},
        {Opcode::erf, "erf({0})"},
        {Opcode::sigmoid,
         "return 1 / (1 + exp(-a));",
         {},
         "return quick_reciprocal(1 + quick_exp(-a));"},
        {Opcode::softplus, "return (a > 0 ? a : 0) + log1p(exp(-fabs(a)));"},
        {Opcode::silu,
         "return a / (1 + exp(-a));",
         {},
         "return a * quick_reciprocal(1 + quick_exp(-a));"},
        {Opcode::hard_swish, "return a * fmin(fmax(mad(a, 1.0{f} / 6, 0.5{f}), 0.0{f}), 1.0{f});"},
        {Opcode::gelu,
         "return 0.5{f} * a * (1 + erf(a * 0.7071067811865476{f}));",
         {},
         // The logarithm of the normal distribution's tail, fitted to give a result within 1e-6.
         "const float t = fabs(a), high = mad(t, mad(t, -0.0005028855f, 0.007300756f), "
         "-0.05238819f);\n"
         "const float tail = power_of_two(mad(t, mad(t, mad(t, high, -0.4593681f), -1.15107f), "
         "-1.0f));\n"
         "return a * (a > 0 ? 1 - tail : tail);"},
        // (1 + tanh(u)) / 2 = sigmoid(2 u)
        {Opcode::gelu_tanh,
         "return a / (1 + exp(-1.5957691216057308{f} * (a + 0.044715{f} * a * a * a)));"},
        {Opcode::equal, "{0} == {1}", "{0} == {1}"},
        {Opcode::not_equal, "{0} != {1}", "{0} != {1}"},
        {Opcode::less, "{0} < {1}", "{0} < {1}"},
        {Opcode::less_equal, "{0} <= {1}", "{0} <= {1}"},
        {Opcode::bit_and, {}, "{0} & {1}"},
        {Opcode::bit_or, {}, "{0} | {1}"},
        {Opcode::bit_xor, {}, "{0} ^ {1}"},
        {Opcode::bit_not, {}, "~{0}"},
        {Opcode::shift_left, {}, "return ({U})b < {bits} ? ({U})a << b : 0;"},
        {Opcode::shift_right, {}, "return ({U})b < {bits} ? a >> b : a < 0 ? -1 : 0;"},
    });

std::string_view pattern_of(KernelText& source, Opcode opcode, DType dtype, bool quick) {
  const Spelling& row = kSpellings[static_cast<size_t>(opcode)];
  if (dtype == DType::boolean && opcode == Opcode::bit_not) return "!{0}";
  if (!is_float(dtype)) return row.whole;
  if (!quick || row.quick.empty() || dtype == DType::f64) return row.real;
  source.function("float", "quick_exp", "float a", source.dialect.quick_exp);
  source.function("float", "quick_reciprocal", "float a", source.dialect.quick_reciprocal);
  source.function("float", "power_of_two", "float a", source.dialect.power_of_two);
  return row.quick;
}

}  // namespace

std::string add_product(DType dtype, std::string_view sum, std::string_view a, std::string_view b) {
  return fmt::format(
      fmt::runtime(is_float(dtype) ? "{0} = mad({1}, {2}, {0});" : "{0} += {1} * {2};"), sum, a, b);
}

std::string spell(KernelText& source, Opcode opcode, DType dtype,
                  const std::vector<std::string>& args, bool quick) {
  const std::string_view pattern = pattern_of(source, opcode, dtype, quick);
  if (pattern.empty()) refuse("{} does not apply to {}", info(opcode).name, name_of(dtype));
  const std::string_view type = register_type(dtype);
  const auto arg = [&](size_t i) { return i < args.size() ? args[i] : ""; };
  std::string text =
      fmt::format(fmt::runtime(pattern), arg(0), arg(1), arg(2), fmt::arg("T", type),
                  fmt::arg("U", size_of(dtype) == 8 ? "ulong" : "uint"),
                  fmt::arg("bits", bits_of(dtype)), fmt::arg("f", dtype == DType::f64 ? "" : "f"));
  if (pattern.find(';') == std::string_view::npos) return text;

  std::string parameters, arguments;
  for (size_t i = 0; i < args.size(); ++i) {
    parameters += fmt::format("{}{} {}", i > 0 ? ", " : "", type, "abc"[i]);
    arguments += (i > 0 ? ", " : "") + args[i];
  }
  const std::string name = fmt::format("{}_{}", info(opcode).name, suffix(dtype));
  return fmt::format("{}({})", source.function(type, name, parameters, text), arguments);
}

}  // namespace rabbet::gpu
