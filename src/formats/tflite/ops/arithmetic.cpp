// Element-wise arithmetic, comparisons and logic.
#include "formats/tflite/operators.h"

namespace rabbet::tflite {
namespace {

template <Opcode opcode>
Results binary(const Call& call) {
  return map(opcode, {call[0], call[1]});
}

template <Opcode opcode>
Results swapped(const Call& call) {
  return map(opcode, {call[1], call[0]});
}

template <Opcode opcode>
Results arithmetic(const Call& call) {
  return call.activated(map(opcode, {call[0], call[1]}));
}
Results square(const Call& call) { return call[0] * call[0]; }

Results squared_difference(const Call& call) {
  const Value difference = call[0] - call[1];
  return difference * difference;
}

Results floor_div(const Call& call) {
  const Value a = call[0], b = call[1], quotient = a / b;
  if (is_float(a.dtype())) return map(Opcode::floor, quotient);
  const Value rounded_up = not_equal(map(Opcode::rem, {a, b}), map(Opcode::mod, {a, b}));
  return quotient - cast(rounded_up, a.dtype());
}

Results right_shift(const Call& call) {
  return map(Opcode::shift_right, {call[0], clamp(call[1], 0, bits_of(call[0].dtype()) - 1)});
}

Results add_n(const Call& call) {
  Value sum = call[0];
  for (size_t i = 1; i < call.operands.size(); ++i) sum = sum + call[i];
  return sum;
}

// A vector of conditions picks whole rows.
Results select_v1(const Call& call) {
  const bool by_row = call[0].rank() == 1 && call[1].rank() > 1;
  return where(by_row ? along(call[0], 0, call[1].rank()) : call[0], call[1], call[2]);
}

Results select_v2(const Call& call) { return where(call[0], call[1], call[2]); }

Results bucketize(const Call& call) {
  const Value bounds =
      reals(call.builder(), call.node.options.array<float, double>(call.slot("boundaries")));
  const DType dtype = call[0].dtype() == DType::f64 ? DType::f64 : DType::f32;
  const Value passed = cast(bounds, dtype) <= unsqueeze(cast(call[0], dtype), -1);
  return reduce(Reduce::Kind::sum, cast(passed, DType::i32), {-1}, false);
}

constexpr Operator kArithmeticTable[] = {
    {"ADD", arithmetic<Opcode::add>, {11, "activation pot_scale_int16"}},
    {"SUB", arithmetic<Opcode::sub>, {28, "activation pot_scale_int16"}},
    {"MUL", arithmetic<Opcode::mul>, {21, "activation"}},
    {"DIV", arithmetic<Opcode::div>, {29, "activation"}},
    {"ADD_N", add_n},
    {"ATAN2", binary<Opcode::atan2>},
    {"FLOOR_DIV", floor_div, {}, Domain::numbers},
    {"FLOOR_MOD", binary<Opcode::mod>, {}, Domain::numbers},
    {"MAXIMUM", binary<Opcode::max>, {}, Domain::either},
    {"MINIMUM", binary<Opcode::min>, {}, Domain::either},
    {"POW", binary<Opcode::pow>},
    {"SQUARED_DIFFERENCE", squared_difference},

    {"ABS", unary<Opcode::abs>, {}, Domain::numbers},
    {"CEIL", unary<Opcode::ceil>},
    {"COS", unary<Opcode::cos>},
    {"EXP", unary<Opcode::exp>},
    {"FLOOR", unary<Opcode::floor>},
    {"LOG", unary<Opcode::log>},
    {"NEG", unary<Opcode::neg>, {}, Domain::numbers},
    {"ROUND", unary<Opcode::round>},
    {"RSQRT", unary<Opcode::rsqrt>},
    {"SIGN", unary<Opcode::sign>},
    {"SIN", unary<Opcode::sin>},
    {"SQRT", unary<Opcode::sqrt>},
    {"SQUARE", square},

    {"BUCKETIZE", bucketize, {115, "boundaries"}},
    {"EQUAL", binary<Opcode::equal>, {}, Domain::either},
    {"NOT_EQUAL", binary<Opcode::not_equal>, {}, Domain::either},
    {"LESS", binary<Opcode::less>, {}, Domain::either},
    {"LESS_EQUAL", binary<Opcode::less_equal>, {}, Domain::either},
    {"GREATER", swapped<Opcode::less>, {}, Domain::either},
    {"GREATER_EQUAL", swapped<Opcode::less_equal>, {}, Domain::either},
    {"LOGICAL_AND", binary<Opcode::bit_and>},
    {"LOGICAL_OR", binary<Opcode::bit_or>},
    {"LOGICAL_NOT", unary<Opcode::bit_not>},
    {"BITWISE_XOR", binary<Opcode::bit_xor>, {}, Domain::stored},
    {"RIGHT_SHIFT", right_shift, {}, Domain::stored},
    {"SELECT", select_v1, {}, Domain::stored},
    {"SELECT_V2", select_v2, {}, Domain::stored},

    {"STABLEHLO_ADD", binary<Opcode::add>},
    {"STABLEHLO_MULTIPLY", binary<Opcode::mul>},
    {"STABLEHLO_MAXIMUM", binary<Opcode::max>},
    {"STABLEHLO_MINIMUM", binary<Opcode::min>},
    {"STABLEHLO_AND", binary<Opcode::bit_and>},
    {"STABLEHLO_SHIFT_LEFT", binary<Opcode::shift_left>},
};

}  // namespace

const Operators kArithmetic = kArithmeticTable;

}  // namespace rabbet::tflite
