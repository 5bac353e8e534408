// Element-wise arithmetic, comparisons and logic.
#include <limits>

#include "formats/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"

namespace rabbet::onnx {
namespace {

template <Opcode opcode>
Results unary(const Call& call) {
  return map(opcode, call[0]);
}

// Before opset 7 the second operand's axes could begin anywhere in the first's.
Value second_operand(const Call& call) {
  const Value a = call[0], b = call[1];
  if (!call.flag("broadcast") || !call.has("axis") || b.size() == 1) return b;
  const int64_t trailing = a.rank() - normal_axis(call.integer("axis"), a.rank()) - b.rank();
  if (trailing < 0) fail("{} does not fit into {} at that axis", text(b.type()), text(a.type()));
  return reshape(b, joined(b.shape(), Dims(trailing, 1)));
}

template <Opcode opcode>
Results binary(const Call& call) {
  return map(opcode, {call[0], second_operand(call)});
}

Results greater(const Call& call) { return call[0] > second_operand(call); }
Results greater_or_equal(const Call& call) { return call[0] >= call[1]; }

Value fold_inputs(const Call& call, Opcode opcode) {
  Value result = call[0];
  for (const Value operand : call.tensors(1)) result = map(opcode, {result, operand});
  return result;
}

template <Opcode opcode>
Results variadic(const Call& call) {
  return fold_inputs(call, opcode);
}

Results average(const Call& call) { return fold_inputs(call, Opcode::add) / call.size(); }

Results power(const Call& call) {
  const Value x = call[0], y = second_operand(call);
  const DType common = is_float(y.dtype()) && !is_float(x.dtype()) ? DType::f64 : x.dtype();
  return cast(map(Opcode::pow, {cast(x, common), cast(y, common)}), x.dtype());
}

Results modulo(const Call& call) {
  return map(call.flag("fmod") ? Opcode::rem : Opcode::mod, {call[0], call[1]});
}

Results bit_shift(const Call& call) {
  const bool right = call.choice("direction", {"LEFT", "RIGHT"}) == "RIGHT";
  return map(right ? Opcode::shift_right : Opcode::shift_left, {call[0], call[1]});
}

Results reciprocal(const Call& call) { return 1 / call[0]; }
Results select_where(const Call& call) { return where(call[0], call[1], call[2]); }
Results is_nan(const Call& call) { return not_equal(call[0], call[0]); }

Results is_inf(const Call& call) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Value x = widened(call[0]);
  const bool above = call.flag("detect_positive", true), below = call.flag("detect_negative", true);
  if (!above && !below) return full(call.builder, DType::boolean, x.shape(), 0);
  return equal(above && below ? abs(x) : x, above ? kInfinity : -kInfinity);
}

Results clip(const Call& call) {
  const Value x = call[0];
  const auto bound = [&](std::string_view name, size_t input) {
    return call.has(name) ? literal(x, call.real(name)) : call.optional(input);
  };
  const Value low = bound("min", 1), high = bound("max", 2);
  if (low && high) return clamp(x, low, high);
  if (low) return maximum(x, low);
  return high ? minimum(x, high) : x;
}

constexpr const char* kLegacy = "axis broadcast";
constexpr Operator kArithmeticTable[] = {
    {"Abs", unary<Opcode::abs>, 1},
    {"Acos", unary<Opcode::acos>, 1},
    {"Acosh", unary<Opcode::acosh>, 1},
    {"Add", binary<Opcode::add>, 2, kLegacy},
    {"And", binary<Opcode::bit_and>, 2, kLegacy},
    {"Asin", unary<Opcode::asin>, 1},
    {"Asinh", unary<Opcode::asinh>, 1},
    {"Atan", unary<Opcode::atan>, 1},
    {"Atanh", unary<Opcode::atanh>, 1},
    {"BitShift", bit_shift, 2, "direction"},
    {"BitwiseAnd", binary<Opcode::bit_and>, 2},
    {"BitwiseNot", unary<Opcode::bit_not>, 1},
    {"BitwiseOr", binary<Opcode::bit_or>, 2},
    {"BitwiseXor", binary<Opcode::bit_xor>, 2},
    {"Ceil", unary<Opcode::ceil>, 1},
    {"Clip", clip, 3, "max min"},
    {"Cos", unary<Opcode::cos>, 1},
    {"Cosh", unary<Opcode::cosh>, 1},
    {"Div", binary<Opcode::div>, 2, kLegacy},
    {"Equal", binary<Opcode::equal>, 2, kLegacy},
    {"Erf", unary<Opcode::erf>, 1},
    {"Exp", unary<Opcode::exp>, 1},
    {"Floor", unary<Opcode::floor>, 1},
    {"Greater", greater, 2, kLegacy},
    {"GreaterOrEqual", greater_or_equal, 2},
    {"IsInf", is_inf, 1, "detect_negative detect_positive"},
    {"IsNaN", is_nan, 1},
    {"Less", binary<Opcode::less>, 2, kLegacy},
    {"LessOrEqual", binary<Opcode::less_equal>, 2},
    {"Log", unary<Opcode::log>, 1},
    {"Max", variadic<Opcode::max>, kVariadic},
    {"Mean", average, kVariadic},
    {"Min", variadic<Opcode::min>, kVariadic},
    {"Mod", modulo, 2, "fmod"},
    {"Mul", binary<Opcode::mul>, 2, kLegacy},
    {"Neg", unary<Opcode::neg>, 1},
    {"Not", unary<Opcode::bit_not>, 1},
    {"Or", binary<Opcode::bit_or>, 2, kLegacy},
    {"Pow", power, 2, kLegacy},
    {"Reciprocal", reciprocal, 1},
    {"Round", unary<Opcode::round>, 1},
    {"Sign", unary<Opcode::sign>, 1},
    {"Sin", unary<Opcode::sin>, 1},
    {"Sinh", unary<Opcode::sinh>, 1},
    {"Sqrt", unary<Opcode::sqrt>, 1},
    {"Sub", binary<Opcode::sub>, 2, kLegacy},
    {"Sum", variadic<Opcode::add>, kVariadic},
    {"Tan", unary<Opcode::tan>, 1},
    {"Where", select_where, 3},
    {"Xor", binary<Opcode::bit_xor>, 2, kLegacy},
};

}  // namespace

const Operators kArithmetic = kArithmeticTable;

}  // namespace rabbet::onnx
