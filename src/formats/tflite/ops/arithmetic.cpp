// Element-wise operators.
#include <cmath>

#include "formats/tflite/call.h"

namespace rabbet::tflite {
namespace {

template <Opcode opcode>
Results unary(const Call& call) {
  return map(opcode, call[0]);
}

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

template <int low, int high>
Results clamped(const Call& call) {
  return clamp(call[0], low, high);
}

// The conversion is all in the types of the operand and the result.
Results same(const Call& call) { return call[0]; }
Results converted(const Call& call) { return call.scaled(0); }

Results relu(const Call& call) { return maximum(call[0], 0); }
Results square(const Call& call) { return call[0] * call[0]; }
Results elu(const Call& call) { return where(call[0] < 0, exp(call[0]) - 1, call[0]); }
Results prelu(const Call& call) { return where(call[0] < 0, call[0] * call[1], call[0]); }

Results leaky_relu(const Call& call) {
  return where(call[0] < 0, call[0] * call.number("alpha"), call[0]);
}

Results gelu(const Call& call) {
  return map(call.flag("approximate") ? Opcode::gelu_tanh : Opcode::gelu, call[0]);
}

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
Results select(const Call& call) {
  const bool by_row = call[0].rank() == 1 && call[1].rank() > 1;
  return where(by_row ? along(call[0], 0, call[1].rank()) : call[0], call[1], call[2]);
}

Results select_v2(const Call& call) { return where(call[0], call[1], call[2]); }

Results cast_to(const Call& call) {
  const bool from_complex = call.input(0).kind == TensorDef::Kind::complex;
  const bool to_complex = call.output().kind == TensorDef::Kind::complex;
  const Value y = cast(call[0], call.output().type.dtype);
  if (from_complex == to_complex) return y;
  if (from_complex) return pick(y, 0, 0);
  return stack(std::array{y, full(call.builder(), y.dtype(), y.shape(), 0)}, 0);
}

DType unsigned_type(size_t size) {
  return size == 1 ? DType::u8 : size == 2 ? DType::u16 : size == 4 ? DType::u32 : DType::u64;
}

// Between types of two sizes, the narrow one has a last axis more; its low bits come first.
Results reinterpret(const Call& call) {
  const DType to = call.output().type.dtype;
  const size_t from_size = size_of(call[0].dtype()), to_size = size_of(to);
  if (from_size == to_size) return bitcast(call[0], to);
  const auto [narrow, wide] = std::minmax(from_size, to_size);
  const auto parts = static_cast<int64_t>(wide / narrow);
  const Value shifts =
      positions(call.builder(), parts, 0, 1, unsigned_type(wide)) * static_cast<double>(8 * narrow);
  const Value bits = cast(bitcast(call[0], unsigned_type(from_size)), unsigned_type(wide));
  if (from_size > to_size) {
    const Value pieces = map(Opcode::shift_right, {unsqueeze(bits, -1), shifts});
    return bitcast(cast(pieces, unsigned_type(narrow)), to);
  }
  if (bits.dim(-1) != parts) fail("the last axis of {} must be {}", text(bits.shape()), parts);
  return bitcast(reduce(Reduce::Kind::sum, map(Opcode::shift_left, {bits, shifts}), {-1}, false),
                 to);
}

// The range is moved so that zero falls on a step.
Results fake_quant(const Call& call) {
  const auto low = static_cast<float>(call.number("min"));
  const auto high = static_cast<float>(call.number("max"));
  const int64_t bits = call.integer("num_bits");
  if (call.flag("narrow_range")) refuse("the option narrow_range is not supported");
  if (bits < 1 || bits > 24 || !(low < high)) fail("{} bits cannot span {} to {}", bits, low, high);
  const auto steps = static_cast<float>((1 << bits) - 1), scale = (high - low) / steps;
  const float zero = std::fmin(std::fmax(std::round(-low / scale), 0.0F), steps);
  const float first = -zero * scale, last = (steps - zero) * scale;
  return map(Opcode::floor, (clamp(call[0], first, last) - first) / scale + 0.5) * scale + first;
}

Results bucketize(const Call& call) {
  const Value bounds =
      reals(call.builder(), call.node.options.array<float, double>(call.slot("boundaries")));
  const DType dtype = call[0].dtype() == DType::f64 ? DType::f64 : DType::f32;
  const Value passed = cast(bounds, dtype) <= unsqueeze(cast(call[0], dtype), -1);
  return reduce(Reduce::Kind::sum, cast(passed, DType::i32), {-1}, false);
}

// x cos + turned(x) sin, where turning takes each pair (a, b) to (-b, a).
Results rope(const Call& call) {
  const int mode = call.choice("mode");
  if (mode > 1) refuse("the mode {} is not supported", mode);
  const Value x = call[0];
  const int64_t half = x.dim(-1) / 2, axis = mode == 0 ? 1 : 2;
  const Value pairs = reshape(x, mode == 0 ? Shape{-1, 2, half} : Shape{-1, half, 2});
  const Value turned = concat({-slice(pairs, axis, 1, 1), slice(pairs, axis, 0, 1)}, axis);
  return x * call[2] + reshape(turned, x.shape()) * call[1];
}

using enum Domain;
constexpr Operator kMathTable[] = {
    {"ADD", arithmetic<Opcode::add>, {11, "activation pot_scale_int16"}},
    {"SUB", arithmetic<Opcode::sub>, {28, "activation pot_scale_int16"}},
    {"MUL", arithmetic<Opcode::mul>, {21, "activation"}},
    {"DIV", arithmetic<Opcode::div>, {29, "activation"}},
    {"ADD_N", add_n},
    {"ATAN2", binary<Opcode::atan2>},
    {"FLOOR_DIV", floor_div, {}, numbers},
    {"FLOOR_MOD", binary<Opcode::mod>, {}, numbers},
    {"MAXIMUM", binary<Opcode::max>, {}, either},
    {"MINIMUM", binary<Opcode::min>, {}, either},
    {"POW", binary<Opcode::pow>},
    {"SQUARED_DIFFERENCE", squared_difference},

    {"ABS", unary<Opcode::abs>, {}, numbers},
    {"CEIL", unary<Opcode::ceil>},
    {"COS", unary<Opcode::cos>},
    {"EXP", unary<Opcode::exp>},
    {"FLOOR", unary<Opcode::floor>},
    {"LOG", unary<Opcode::log>},
    {"NEG", unary<Opcode::neg>, {}, numbers},
    {"ROUND", unary<Opcode::round>},
    {"RSQRT", unary<Opcode::rsqrt>},
    {"SIGN", unary<Opcode::sign>},
    {"SIN", unary<Opcode::sin>},
    {"SQRT", unary<Opcode::sqrt>},
    {"SQUARE", square},

    {"ELU", elu},
    {"GELU", gelu, {116, "approximate"}},
    {"HARD_SWISH", unary<Opcode::hard_swish>},
    {"LEAKY_RELU", leaky_relu, {75, "alpha"}},
    {"LOGISTIC", unary<Opcode::sigmoid>},
    {"PRELU", prelu},
    {"RELU", relu},
    {"RELU6", clamped<0, 6>},
    {"RELU_0_TO_1", clamped<0, 1>},
    {"RELU_N1_TO_1", clamped<-1, 1>},
    {"TANH", unary<Opcode::tanh>},

    {"EQUAL", binary<Opcode::equal>, {}, either},
    {"NOT_EQUAL", binary<Opcode::not_equal>, {}, either},
    {"LESS", binary<Opcode::less>, {}, either},
    {"LESS_EQUAL", binary<Opcode::less_equal>, {}, either},
    {"GREATER", swapped<Opcode::less>, {}, either},
    {"GREATER_EQUAL", swapped<Opcode::less_equal>, {}, either},
    {"LOGICAL_AND", binary<Opcode::bit_and>},
    {"LOGICAL_OR", binary<Opcode::bit_or>},
    {"LOGICAL_NOT", unary<Opcode::bit_not>},
    {"BITWISE_XOR", binary<Opcode::bit_xor>, {}, stored},
    {"RIGHT_SHIFT", right_shift, {}, stored},
    {"SELECT", select, {}, stored},
    {"SELECT_V2", select_v2, {}, stored},

    {"STABLEHLO_ADD", binary<Opcode::add>},
    {"STABLEHLO_MULTIPLY", binary<Opcode::mul>},
    {"STABLEHLO_MAXIMUM", binary<Opcode::max>},
    {"STABLEHLO_MINIMUM", binary<Opcode::min>},
    {"STABLEHLO_AND", binary<Opcode::bit_and>},
    {"STABLEHLO_SHIFT_LEFT", binary<Opcode::shift_left>},

    {"BITCAST", reinterpret, {}, stored},
    {"BUCKETIZE", bucketize, {115, "boundaries"}},
    {"CAST", cast_to, {}, special},
    {"DENSIFY", same, {}, stored},
    {"DEQUANTIZE", converted},
    {"QUANTIZE", converted},
    {"FAKE_QUANT", fake_quant, {58, "min max num_bits narrow_range"}},
    {"ROPE", rope, {249, "mode"}},
};

}  // namespace

Operators math_operators() { return kMathTable; }

}  // namespace rabbet::tflite
