#include <algorithm>
#include <cmath>
#include <numbers>

#include "passes/catalog.h"

namespace rabbet {
namespace {

// Coefficients, from the constant up.
using Cubic = std::array<double, 4>;

// Exporters print a function's constants to float32's precision, or to six digits.
constexpr double kPrintingError = 2e-6;
// A factor this close to 1 is what rounding to float32 leaves of x * (1 / x).
constexpr double kRoundingError = 1e-7;
// Within this exponent, a power of two and its reciprocal are normal numbers even in float16.
constexpr int kExponentLimit = 14;
// Exporters write an activation in a few operations: these bound the search outside and inside its
// function.
constexpr int kMostGateSteps = 3, kMostPolynomialDepth = 6;

bool near(double a, double b) { return std::abs(a - b) <= kPrintingError * std::abs(b); }
bool near(const std::optional<Cubic>& a, const Cubic& b) {
  return a &&
         std::equal(a->begin(), a->end(), b.begin(), [](double x, double y) { return near(x, y); });
}

bool is_power_of_two(double x) {
  int exponent = 0;
  return std::abs(std::frexp(x, &exponent)) == 0.5 && std::abs(exponent) < kExponentLimit;
}

std::optional<Cubic> product(const Cubic& a, const Cubic& b) {
  Cubic result{};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= result.size()) return {};
      result[i + j] += a[i] * b[j];
    }
  }
  return result;
}

// Instructions come in one by one, and each may be answered by a better one.
class Simplifier {
 public:
  Program run(const Program& old) {
    SmallVector<int32_t, 16> moved(old.code.size());
    for (size_t i = 0; i < old.code.size(); ++i) {
      Instruction instruction = old.code[i];
      if (!is_leaf(instruction.opcode)) {
        for (int k = 0; k < info(instruction.opcode).arity; ++k) {
          instruction.args[k] = moved[instruction.args[k]];
        }
      }
      const auto better = improve(instruction);
      moved[i] = better ? *better : program_.add(instruction);
    }
    for (int32_t result : old.results) program_.results.push_back(moved[result]);
    program_.prune();
    return std::move(program_);
  }

 private:
  using Better = std::optional<int32_t>;
  struct Scaled {
    int32_t x;
    double factor;
  };

  Instruction at(int32_t v) const { return program_.code[v]; }
  std::optional<double> number(int32_t v) const {
    if (at(v).opcode != Opcode::literal) return {};
    return real(at(v).value, at(v).dtype);
  }
  int32_t make(Opcode opcode, std::initializer_list<int32_t> args) {
    return program_.apply(opcode, args);
  }
  int32_t times(int32_t x, double factor) {
    if (std::abs(factor - 1) < kRoundingError) return x;
    return make(Opcode::mul, {x, program_.literal(factor, at(x).dtype)});
  }

  Better improve(Instruction& op) {
    const bool commutes = op.opcode == Opcode::add || op.opcode == Opcode::mul ||
                          op.opcode == Opcode::min || op.opcode == Opcode::max;
    if (commutes && number(op.args[0])) std::swap(op.args[0], op.args[1]);
    const auto [a, b, c] = op.args;
    switch (op.opcode) {
      case Opcode::cast:
        return at(a).dtype == op.dtype ? Better(a) : std::nullopt;
      case Opcode::add:
      case Opcode::sub:
        return number(b) == 0 ? Better(a) : std::nullopt;
      case Opcode::min:
      case Opcode::max:
        return to_clamp(op.opcode, a, b);
      case Opcode::mul:
      case Opcode::div:
        if (number(b) == 1) return a;
        return is_float(op.dtype) ? improve_product(op) : std::nullopt;
      case Opcode::pow:
        return number(b) && (is_float(op.dtype) || number(b) > 0) ? small_power(a, *number(b))
                                                                  : std::nullopt;
      default:
        return {};
    }
  }

  Better to_clamp(Opcode outer, int32_t a, int32_t b) {
    const Instruction inner = at(a);
    const auto [x, bound, unused] = inner.args;
    if (outer == Opcode::min && inner.opcode == Opcode::max) {
      return make(Opcode::clamp, {x, bound, b});
    }
    if (outer == Opcode::max && inner.opcode == Opcode::min && number(b) &&
        number(b) < number(bound)) {
      return make(Opcode::clamp, {x, b, bound});
    }
    return {};
  }

  Better small_power(int32_t x, double exponent) {
    if (exponent == 1) return x;
    if (exponent == 2) return make(Opcode::mul, {x, x});
    if (exponent == 3) return make(Opcode::mul, {make(Opcode::mul, {x, x}), x});
    if (exponent == 0.5) return make(Opcode::sqrt, {x});
    if (exponent == -0.5) return make(Opcode::rsqrt, {x});
    if (exponent == -1) return make(Opcode::div, {program_.literal(1, at(x).dtype), x});
    return {};
  }

  Scaled unscaled(const Instruction& op, int32_t otherwise) const {
    if (op.opcode != Opcode::mul && op.opcode != Opcode::div) return {otherwise, 1};
    const auto factor = number(op.args[1]);
    if (!factor) return {otherwise, 1};
    return {op.args[0], op.opcode == Opcode::mul ? *factor : 1 / *factor};
  }

  // Division stays unless its reciprocal is exact: a rounding may follow, and ties must not move.
  Better improve_product(const Instruction& op) {
    const auto [a, b, c] = op.args;
    if (number(b)) {
      const double factor = unscaled(op, a).factor;
      const Scaled inner = unscaled(at(a), a);
      if (inner.x != a && is_gated(at(inner.x).opcode)) {
        return times(inner.x, inner.factor * factor);
      }
      return op.opcode == Opcode::div && is_power_of_two(factor) ? times(a, factor) : Better();
    }
    if (op.opcode == Opcode::div) {
      if (number(a) != 1 || at(b).opcode != Opcode::sqrt) return {};
      return make(Opcode::rsqrt, {at(b).args[0]});
    }
    for (auto [value, gate] : {std::pair(a, b), std::pair(b, a)}) {
      for (Scaled x : {Scaled{value, 1}, unscaled(at(value), value)}) {
        if (Better found = activation(x, gate)) return found;
      }
    }
    return {};
  }

  // x * gate, where the gate is linear in one function of a polynomial in x.
  Better activation(Scaled scaled, int32_t gate) {
    int32_t core = gate;
    for (int i = 0; i < kMostGateSteps && is_arithmetic(at(core).opcode); ++i) {
      core = at(core).args[0];
    }
    const Instruction function = at(core);
    const auto outer = polynomial(gate, core);
    if (is_leaf(function.opcode) || !outer || (*outer)[2] != 0 || (*outer)[3] != 0) return {};
    const auto inner = polynomial(function.args[0], scaled.x);
    const double shift = (*outer)[0], slope = (*outer)[1];
    auto found = [&](Opcode opcode, double factor) {
      return times(make(opcode, {scaled.x}), factor * slope * scaled.factor);
    };

    constexpr double kRoot = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    if (function.opcode == Opcode::sigmoid && shift == 0 && near(inner, {0, 1})) {
      return found(Opcode::silu, 1);
    }
    if (function.opcode == Opcode::erf && shift == slope &&
        near(inner, {0, 1 / std::numbers::sqrt2})) {
      return found(Opcode::gelu, 2);
    }
    if (function.opcode == Opcode::tanh && shift == slope &&
        near(inner, {0, kRoot, 0, 0.044715 * kRoot})) {
      return found(Opcode::gelu_tanh, 2);
    }
    if (function.opcode == Opcode::clamp && shift == 0 && number(function.args[1]) == 0) {
      const double top = number(function.args[2]).value_or(0);
      if (top > 0 && near(inner, {top / 2, top / 6})) return found(Opcode::hard_swish, top);
    }
    return {};
  }

  std::optional<Cubic> polynomial(int32_t v, int32_t x, int depth = kMostPolynomialDepth) const {
    if (v == x) return Cubic{0, 1};
    if (auto constant = number(v)) return Cubic{*constant};
    const Instruction op = at(v);
    if (v < x || depth == 0 || !is_arithmetic(op.opcode)) return {};
    auto a = polynomial(op.args[0], x, depth - 1);
    const auto b = polynomial(op.args[1], x, depth - 1);
    if (!a || !b) return {};
    if (op.opcode == Opcode::mul) return product(*a, *b);
    if (op.opcode == Opcode::div) {
      return number(op.args[1]) ? product(*a, {1 / (*b)[0]}) : std::nullopt;
    }
    for (size_t i = 0; i < b->size(); ++i) (*a)[i] += op.opcode == Opcode::add ? (*b)[i] : -(*b)[i];
    return a;
  }

  Program program_;
};

}  // namespace

Program simplify_program(const Program& program) { return Simplifier().run(program); }

}  // namespace rabbet
