// Scalar programs: all element-wise work, alone or as the prologue or epilogue of a kernel.
#pragma once

#include <array>

#include "base/dtype.h"
#include "base/small_vector.h"

namespace rabbet {

// Arguments have the result's type, but for cast, bitcast, the comparisons and select's first.
enum class Opcode : uint8_t {
  input,
  literal,
  cast,
  bitcast,
  select,
  // div rounds integers toward zero; rem has the sign of a, mod of b. An integer over 0 gives 0.
  add,
  sub,
  mul,
  div,
  rem,
  mod,
  pow,
  atan2,
  // A NaN gives NaN. clamp(x, low, high) = min(max(x, low), high).
  min,
  max,
  clamp,
  neg,
  abs,
  sign,
  floor,
  ceil,
  round,  // Half to even.
  sqrt,
  rsqrt,
  exp,
  log,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  tanh,
  asinh,
  acosh,
  atanh,
  erf,
  sigmoid,
  softplus,
  silu,
  hard_swish,
  gelu,
  gelu_tanh,
  equal,
  not_equal,
  less,
  less_equal,
  // Logical on booleans. Shifting by the width or more shifts every bit out.
  bit_and,
  bit_or,
  bit_xor,
  bit_not,
  shift_left,
  shift_right,
};
constexpr size_t kOpcodeCount = 55;

struct OpcodeInfo {
  enum class Kind : uint8_t {
    leaf,        // It has no arguments.
    arithmetic,  // One of the four basic operations.
    gated,       // x times a function of x.
    comparison,
    other,
  };
  // Roughly what one element takes.
  enum class Effort : uint8_t {
    trivial,  // Less than loading its result would.
    light,    // A division, or a few instructions.
    heavy,    // A root or a series.
  };

  Opcode opcode;
  std::string_view name;
  int arity;
  Kind kind;
  Effort effort;
  // A meaning is null where the opcode does not apply to that kind of number.
  double (*real)(double, double, double);
  int64_t (*whole)(int64_t, int64_t, int64_t, bool is_signed);
};
const OpcodeInfo& info(Opcode opcode);
inline bool is_leaf(Opcode opcode) { return info(opcode).kind == OpcodeInfo::Kind::leaf; }
inline bool is_arithmetic(Opcode opcode) {
  return info(opcode).kind == OpcodeInfo::Kind::arithmetic;
}
inline bool is_gated(Opcode opcode) { return info(opcode).kind == OpcodeInfo::Kind::gated; }
inline bool is_comparison(Opcode opcode) {
  return info(opcode).kind == OpcodeInfo::Kind::comparison;
}
inline bool is_trivial(Opcode opcode) { return info(opcode).effort == OpcodeInfo::Effort::trivial; }
inline bool is_heavy(Opcode opcode) { return info(opcode).effort == OpcodeInfo::Effort::heavy; }

struct Instruction {
  Opcode opcode;
  DType dtype;                    // Of the result.
  std::array<int32_t, 3> args{};  // Earlier instructions; for `input`, the operand's position.
  Scalar value{.whole = 0};       // Of a literal.

  bool operator==(const Instruction& other) const {
    return opcode == other.opcode && dtype == other.dtype && args == other.args &&
           value.whole == other.value.whole;
  }
};

// Single assignment: an instruction's position names its value.
struct Program {
  SmallVector<Instruction> code;
  SmallVector<int32_t> results;

  // Appends an instruction unless an equal one is there already.
  int32_t add(const Instruction& instruction);
  int32_t input(int32_t operand, DType dtype) { return add({Opcode::input, dtype, {operand}}); }
  int32_t literal(double value, DType dtype) {
    return add({Opcode::literal, dtype, {}, scalar(value, dtype)});
  }
  // Checks the arguments' types and infers the result's.
  int32_t apply(Opcode opcode, std::span<const int32_t> args);
  // Appends `other`, whose operand i is this program's value inputs[i]; gives its results.
  SmallVector<int32_t> splice(const Program& other, std::span<const int32_t> inputs);
  // Drops what no result needs. Operands keep their positions.
  void prune();

  // True if all that it does is to cast an operand.
  bool is_cast() const {
    return code.size() == 2 && code[0].opcode == Opcode::input && code[1].opcode == Opcode::cast &&
           results.size() == 1;
  }

  bool operator==(const Program&) const = default;
};

// Runs `count` elements at once. Value v of element i is registers[v * count + i]; the caller has
// filled those of the inputs.
void interpret(const Program& program, int64_t count, Scalar* registers);
// One instruction, whose first argument has the type `from`.
Scalar interpret(const Instruction& instruction, DType from, Scalar a, Scalar b, Scalar c);

}  // namespace rabbet
