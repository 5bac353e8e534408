// Element-wise arithmetic, comparisons and logic.
#include "formats/tflite/operators.h"
#include "ops/indexing.h"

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

template <Opcode opcode, const auto& options>
Results arithmetic(const Call& call) {
  return activate(map(opcode, {call[0], call[1]}), call.option(options.activation));
}
Results square(const Call& call) { return call[0] * call[0]; }

Results squared_difference(const Call& call) {
  const Value difference = call[0] - call[1];
  return difference * difference;
}

Results floor_div(const Call& call) {
  const Value a = call[0], b = call[1];
  // In float32, a quotient just below a whole number would be rounded up to it.
  if (is_float(a.dtype()))
    return cast(map(Opcode::floor, cast(a, DType::f64) / cast(b, DType::f64)), a.dtype());
  const Value rounded_up = not_equal(map(Opcode::rem, {a, b}), map(Opcode::mod, {a, b}));
  return a / b - cast(rounded_up, a.dtype());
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
  const std::vector<double> bounds = call.option(kBucketizeOptions.boundaries);
  if (!std::ranges::is_sorted(bounds)) fail("the boundaries must ascend");
  const DType dtype = call[0].dtype() == DType::f64 ? DType::f64 : DType::f32;
  return count_below(cast(reals(call.builder(), bounds), dtype), cast(call[0], dtype));
}

constexpr Operator kArithmeticTable[] = {
    {"ADD", 0, arithmetic<Opcode::add, kAddOptions>, &kAddOptions},
    {"SUB", 41, arithmetic<Opcode::sub, kSubOptions>, &kSubOptions},
    {"MUL", 18, arithmetic<Opcode::mul, kMulOptions>, &kMulOptions},
    {"DIV", 42, arithmetic<Opcode::div, kDivOptions>, &kDivOptions},
    {"ADD_N", 106, add_n},
    {"ATAN2", 156, binary<Opcode::atan2>},
    {"FLOOR_DIV", 90, floor_div, nullptr, Domain::numbers},
    {"FLOOR_MOD", 95, binary<Opcode::mod>, nullptr, Domain::numbers},
    {"MAXIMUM", 55, binary<Opcode::max>, nullptr, Domain::either},
    {"MINIMUM", 57, binary<Opcode::min>, nullptr, Domain::either},
    {"POW", 78, binary<Opcode::pow>},
    {"SQUARED_DIFFERENCE", 99, squared_difference},

    {"ABS", 101, unary<Opcode::abs>, nullptr, Domain::numbers},
    {"CEIL", 104, unary<Opcode::ceil>},
    {"COS", 108, unary<Opcode::cos>},
    {"EXP", 47, unary<Opcode::exp>},
    {"FLOOR", 8, unary<Opcode::floor>},
    {"LOG", 73, unary<Opcode::log>},
    {"NEG", 59, unary<Opcode::neg>, nullptr, Domain::numbers},
    {"ROUND", 116, unary<Opcode::round>},
    {"RSQRT", 76, unary<Opcode::rsqrt>},
    {"SIGN", 158, unary<Opcode::sign>},
    {"SIN", 66, unary<Opcode::sin>},
    {"SQRT", 75, unary<Opcode::sqrt>},
    {"SQUARE", 92, square},

    {"BUCKETIZE", 147, bucketize, &kBucketizeOptions},
    {"EQUAL", 71, binary<Opcode::equal>, nullptr, Domain::either},
    {"NOT_EQUAL", 72, binary<Opcode::not_equal>, nullptr, Domain::either},
    {"LESS", 58, binary<Opcode::less>, nullptr, Domain::either},
    {"LESS_EQUAL", 63, binary<Opcode::less_equal>, nullptr, Domain::either},
    {"GREATER", 61, swapped<Opcode::less>, nullptr, Domain::either},
    {"GREATER_EQUAL", 62, swapped<Opcode::less_equal>, nullptr, Domain::either},
    {"LOGICAL_AND", 86, binary<Opcode::bit_and>},
    {"LOGICAL_OR", 84, binary<Opcode::bit_or>},
    {"LOGICAL_NOT", 87, unary<Opcode::bit_not>},
    {"BITWISE_XOR", 160, binary<Opcode::bit_xor>, nullptr, Domain::stored},
    {"RIGHT_SHIFT", 161, right_shift, nullptr, Domain::stored},
    {"SELECT", 64, select_v1, nullptr, Domain::stored},
    {"SELECT_V2", 123, select_v2, nullptr, Domain::stored},

    {"STABLEHLO_ADD", 163, binary<Opcode::add>},
    {"STABLEHLO_MULTIPLY", 165, binary<Opcode::mul>},
    {"STABLEHLO_MAXIMUM", 166, binary<Opcode::max>},
    {"STABLEHLO_MINIMUM", 181, binary<Opcode::min>},
    {"STABLEHLO_AND", 176, binary<Opcode::bit_and>},
    {"STABLEHLO_SHIFT_LEFT", 207, binary<Opcode::shift_left>},
};

}  // namespace

const Operators kArithmetic = kArithmeticTable;

}  // namespace rabbet::tflite
