#include "ir/program.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/enum_table.h"
#include "base/error.h"

namespace rabbet {
namespace {

using Natural = uint64_t;  // Sums and products wrap.

int64_t quotient(int64_t a, int64_t b, bool is_signed) {
  if (b == 0) return 0;
  if (!is_signed) return Natural(a) / Natural(b);
  return b == -1 ? -Natural(a) : a / b;
}

int64_t remainder(int64_t a, int64_t b, bool is_signed) {
  return b == 0 ? 0 : Natural(a) - Natural(quotient(a, b, is_signed)) * Natural(b);
}

template <class T>
T with_sign_of(T b, T rest) {
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

int64_t power(int64_t a, int64_t b, bool is_signed) {
  if (is_signed && b < 0 && a != 1 && a != -1) return 0;
  Natural result = 1;
  for (Natural base = a, rest = b; rest != 0; rest >>= 1, base *= base) {
    if ((rest & 1) != 0) result *= base;
  }
  return result;
}

bool below(int64_t a, int64_t b, bool is_signed) {
  return is_signed ? a < b : Natural(a) < Natural(b);
}
int64_t least(int64_t a, int64_t b, bool is_signed) { return below(a, b, is_signed) ? a : b; }
int64_t most(int64_t a, int64_t b, bool is_signed) { return below(a, b, is_signed) ? b : a; }
double least(double a, double b) { return a < b || std::isnan(a) ? a : b; }
double most(double a, double b) { return a > b || std::isnan(a) ? a : b; }
double logistic(double a) { return 1 / (1 + std::exp(-a)); }

int64_t shifted_right(int64_t a, int64_t b, bool is_signed) {
  if (is_signed) return a >> std::min<Natural>(b, 63);
  return Natural(b) > 63 ? 0 : Natural(a) >> b;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define REAL(formula)                                                                             \
  []([[maybe_unused]] double a, [[maybe_unused]] double b, [[maybe_unused]] double c) -> double { \
    return formula;                                                                               \
  }
#define WHOLE(formula)                                                                   \
  []([[maybe_unused]] int64_t a, [[maybe_unused]] int64_t b, [[maybe_unused]] int64_t c, \
     [[maybe_unused]] bool s) -> int64_t { return formula; }
// NOLINTEND(bugprone-macro-parentheses)

using enum OpcodeInfo::Kind;
using enum OpcodeInfo::Effort;

constexpr auto kOpcodes = enum_table<kOpcodeCount>(
    &OpcodeInfo::opcode,
    {
        {Opcode::input, "input", 0, leaf, trivial},
        {Opcode::literal, "literal", 0, leaf, trivial},
        {Opcode::cast, "cast", 1, other, trivial},
        {Opcode::bitcast, "bitcast", 1, other, trivial},
        {Opcode::select, "select", 3, other, trivial},
        {Opcode::add, "add", 2, arithmetic, trivial, REAL(a + b), WHOLE(Natural(a) + Natural(b))},
        {Opcode::sub, "sub", 2, arithmetic, trivial, REAL(a - b), WHOLE(Natural(a) - Natural(b))},
        {Opcode::mul, "mul", 2, arithmetic, trivial, REAL((a * b)), WHOLE(Natural(a) * Natural(b))},
        {Opcode::div, "div", 2, arithmetic, light, REAL(a / b), WHOLE(quotient(a, b, s))},
        {Opcode::rem, "rem", 2, other, light, REAL(std::fmod(a, b)), WHOLE(remainder(a, b, s))},
        {Opcode::mod, "mod", 2, other, light, REAL(with_sign_of(b, std::fmod(a, b))),
         WHOLE(s ? with_sign_of(b, remainder(a, b, s)) : remainder(a, b, s))},
        {Opcode::pow, "pow", 2, other, light, REAL(std::pow(a, b)), WHOLE(power(a, b, s))},
        {Opcode::atan2, "atan2", 2, other, light, REAL(std::atan2(a, b))},
        {Opcode::min, "min", 2, other, light, REAL(least(a, b)), WHOLE(least(a, b, s))},
        {Opcode::max, "max", 2, other, light, REAL(most(a, b)), WHOLE(most(a, b, s))},
        {Opcode::clamp, "clamp", 3, other, light, REAL(least(most(a, b), c)),
         WHOLE(least(most(a, b, s), c, s))},
        {Opcode::neg, "neg", 1, other, light, REAL(-a), WHOLE(-Natural(a))},
        {Opcode::abs, "abs", 1, other, light, REAL(std::abs(a)),
         WHOLE(below(a, 0, s) ? -Natural(a) : a)},
        {Opcode::sign, "sign", 1, other, light,
         REAL(a > 0   ? 1
              : a < 0 ? -1
                      : a),
         WHOLE(below(a, 0, s) ? -1 : a != 0)},
        {Opcode::floor, "floor", 1, other, light, REAL(std::floor(a)), WHOLE(a)},
        {Opcode::ceil, "ceil", 1, other, light, REAL(std::ceil(a)), WHOLE(a)},
        {Opcode::round, "round", 1, other, light, REAL(std::nearbyint(a)), WHOLE(a)},
        {Opcode::sqrt, "sqrt", 1, other, heavy, REAL(std::sqrt(a))},
        {Opcode::rsqrt, "rsqrt", 1, other, heavy, REAL(1 / std::sqrt(a))},
        {Opcode::exp, "exp", 1, other, heavy, REAL(std::exp(a))},
        {Opcode::log, "log", 1, other, heavy, REAL(std::log(a))},
        {Opcode::sin, "sin", 1, other, heavy, REAL(std::sin(a))},
        {Opcode::cos, "cos", 1, other, heavy, REAL(std::cos(a))},
        {Opcode::tan, "tan", 1, other, heavy, REAL(std::tan(a))},
        {Opcode::asin, "asin", 1, other, heavy, REAL(std::asin(a))},
        {Opcode::acos, "acos", 1, other, heavy, REAL(std::acos(a))},
        {Opcode::atan, "atan", 1, other, heavy, REAL(std::atan(a))},
        {Opcode::sinh, "sinh", 1, other, heavy, REAL(std::sinh(a))},
        {Opcode::cosh, "cosh", 1, other, heavy, REAL(std::cosh(a))},
        {Opcode::tanh, "tanh", 1, other, heavy, REAL(std::tanh(a))},
        {Opcode::asinh, "asinh", 1, other, heavy, REAL(std::asinh(a))},
        {Opcode::acosh, "acosh", 1, other, heavy, REAL(std::acosh(a))},
        {Opcode::atanh, "atanh", 1, other, heavy, REAL(std::atanh(a))},
        {Opcode::erf, "erf", 1, other, heavy, REAL(std::erf(a))},
        {Opcode::sigmoid, "sigmoid", 1, other, heavy, REAL(logistic(a))},
        {Opcode::softplus, "softplus", 1, other, heavy,
         REAL(most(a, 0) + std::log1p(std::exp(-std::abs(a))))},
        {Opcode::silu, "silu", 1, gated, heavy, REAL((a * logistic(a)))},
        {Opcode::hard_swish, "hard_swish", 1, gated, light,
         REAL((a * std::clamp(a / 6 + 0.5, 0.0, 1.0)))},
        {Opcode::gelu, "gelu", 1, gated, heavy, REAL(a / 2 * std::erfc(-a / std::numbers::sqrt2))},
        {Opcode::gelu_tanh, "gelu_tanh", 1, gated, heavy,
         REAL((a * logistic(std::sqrt(8 / std::numbers::pi) * (a + 0.044715 * a * a * a))))},
        {Opcode::equal, "equal", 2, comparison, light, REAL(a == b), WHOLE(a == b)},
        {Opcode::not_equal, "not_equal", 2, comparison, light, REAL(a != b), WHOLE(a != b)},
        {Opcode::less, "less", 2, comparison, light, REAL(a < b), WHOLE(below(a, b, s))},
        {Opcode::less_equal, "less_equal", 2, comparison, light, REAL(a <= b),
         WHOLE(!below(b, a, s))},
        {Opcode::bit_and, "bit_and", 2, other, light, nullptr, WHOLE((a & b))},
        {Opcode::bit_or, "bit_or", 2, other, light, nullptr, WHOLE(a | b)},
        {Opcode::bit_xor, "bit_xor", 2, other, light, nullptr, WHOLE(a ^ b)},
        {Opcode::bit_not, "bit_not", 1, other, light, nullptr, WHOLE(~a)},
        {Opcode::shift_left, "shift_left", 2, other, light, nullptr,
         WHOLE(Natural(b) > 63 ? 0 : Natural(a) << b)},
        {Opcode::shift_right, "shift_right", 2, other, light, nullptr,
         WHOLE(shifted_right(a, b, s))},
    });

#undef REAL
#undef WHOLE

void interpret(const Instruction& instruction, DType from, int64_t count, const Scalar* a,
               const Scalar* b, const Scalar* c, Scalar* out) {
  const DType to = instruction.dtype;
  const OpcodeInfo& meaning = info(instruction.opcode);
  const auto each = [&](auto formula) {
    for (int64_t i = 0; i < count; ++i) out[i] = formula(i);
  };
  const auto real = [&](int64_t i) { return meaning.real(a[i].real, b[i].real, c[i].real); };
  if (instruction.opcode == Opcode::literal) {
    std::fill_n(out, count, instruction.value);
  } else if (instruction.opcode == Opcode::cast) {
    each([&](int64_t i) { return convert(a[i], from, to); });
  } else if (instruction.opcode == Opcode::bitcast) {
    each([&](int64_t i) {
      uint64_t bits = 0;
      store(from, &bits, a[i]);
      return load(to, &bits);
    });
  } else if (instruction.opcode == Opcode::select) {
    each([&](int64_t i) { return a[i].whole != 0 ? b[i] : c[i]; });
  } else if (to == DType::f32) {
    each([&](int64_t i) { return Scalar{.real = static_cast<float>(real(i))}; });
  } else if (is_float(from)) {
    each([&](int64_t i) { return scalar(real(i), to); });
  } else if (instruction.opcode == Opcode::bit_not && to == DType::boolean) {
    each([&](int64_t i) { return Scalar{.whole = a[i].whole ^ 1}; });
  } else {
    const bool s = is_signed(from);
    each([&](int64_t i) {
      return convert({.whole = meaning.whole(a[i].whole, b[i].whole, c[i].whole, s)}, from, to);
    });
  }
}

}  // namespace

const OpcodeInfo& info(Opcode opcode) { return kOpcodes[static_cast<size_t>(opcode)]; }

int32_t Program::add(const Instruction& instruction) {
  const auto position = std::find(code.begin(), code.end(), instruction) - code.begin();
  if (position == std::ssize(code)) code.push_back(instruction);
  return static_cast<int32_t>(position);
}

int32_t Program::apply(Opcode opcode, std::span<const int32_t> args) {
  const OpcodeInfo& meaning = info(opcode);
  if (std::ssize(args) != meaning.arity) {
    fail("{} takes {} operands, found {}", meaning.name, meaning.arity, args.size());
  }
  const bool selects = opcode == Opcode::select;
  const DType dtype = code[args.back()].dtype;
  for (size_t i = 0; i < args.size(); ++i) {
    const DType expected = selects && i == 0 ? DType::boolean : dtype;
    if (code[args[i]].dtype != expected) {
      fail("{}: expected {} for operand {}, found {}", meaning.name, name_of(expected), i,
           name_of(code[args[i]].dtype));
    }
  }
  if (!selects && (is_float(dtype) ? meaning.real == nullptr : meaning.whole == nullptr)) {
    refuse("{} does not apply to {}", meaning.name, name_of(dtype));
  }
  if (dtype == kInterned && !selects && opcode != Opcode::equal && opcode != Opcode::not_equal)
    fail("{} does not apply to strings", meaning.name);
  Instruction instruction{opcode, is_comparison(opcode) ? DType::boolean : dtype};
  std::copy(args.begin(), args.end(), instruction.args.begin());
  return add(instruction);
}

SmallVector<int32_t> Program::splice(const Program& other, std::span<const int32_t> inputs) {
  SmallVector<int32_t, 16> moved;
  moved.reserve(other.code.size());
  for (Instruction instruction : other.code) {
    for (int i = 0; i < info(instruction.opcode).arity; ++i) {
      instruction.args[i] = moved[instruction.args[i]];
    }
    moved.push_back(instruction.opcode == Opcode::input ? inputs[instruction.args[0]]
                                                        : add(instruction));
  }
  SmallVector<int32_t> spliced = other.results;
  for (int32_t& result : spliced) result = moved[result];
  return spliced;
}

void Program::prune() {
  SmallVector<int32_t, 16> moved(code.size(), -1);
  for (const int32_t result : results) moved[result] = 0;
  for (size_t v = code.size(); v-- > 0;) {
    for (int i = 0; moved[v] == 0 && i < info(code[v].opcode).arity; ++i)
      moved[code[v].args[i]] = 0;
  }
  int32_t kept = 0;
  for (size_t v = 0; v < code.size(); ++v) {
    if (moved[v] < 0) continue;
    for (int i = 0; i < info(code[v].opcode).arity; ++i) code[v].args[i] = moved[code[v].args[i]];
    code[kept] = code[v];
    moved[v] = kept++;
  }
  code.resize(kept);
  for (int32_t& result : results) result = moved[result];
}

Scalar interpret(const Instruction& instruction, DType from, Scalar a, Scalar b, Scalar c) {
  Scalar result{};
  interpret(instruction, from, 1, &a, &b, &c, &result);
  return result;
}

void interpret(const Program& program, int64_t count, Scalar* registers) {
  for (size_t v = 0; v < program.code.size(); ++v) {
    const Instruction& instruction = program.code[v];
    if (instruction.opcode == Opcode::input) continue;
    const auto arg = [&](int i) {
      return registers + instruction.args[i < info(instruction.opcode).arity ? i : 0] * count;
    };
    interpret(instruction, program.code[instruction.args[0]].dtype, count, arg(0), arg(1), arg(2),
              registers + v * count);
  }
}

}  // namespace rabbet
