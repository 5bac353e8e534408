// Recognizes the steps of an epilogue that a kernel can do in its registers.
#pragma once

#include <algorithm>
#include <cmath>

#include "backend/cpu/simd/gemm.h"
#include "ir/evaluate.h"

namespace rabbet::cpu {

inline bool is_zero(const Program& program, int32_t v) {
  const Instruction& i = program.code[v];
  return i.opcode == Opcode::literal && real(i.value, i.dtype) == 0;
}

// The slopes, if a select is x < 0 ? x * slopes : x; otherwise -1.
inline int32_t prelu_slopes(const Program& program, const Instruction& select) {
  const int32_t x = select.args[2];
  const Instruction &test = program.code[select.args[0]], &product = program.code[select.args[1]];
  const bool matches = test.opcode == Opcode::less && test.args[0] == x &&
                       is_zero(program, test.args[1]) && product.opcode == Opcode::mul &&
                       (product.args[0] == x || product.args[1] == x);
  return matches ? product.args[0] + product.args[1] - x : -1;
}

// select(0 < y, x, 0), or with `0 < y && y < limit` for a literal limit.
struct GateSteps {
  int32_t x, y;
  float limit;  // NaN for none.
};
std::optional<GateSteps> find_gate(const Program& program, const Instruction& select);

// Reads an epilogue from the anchor's result on, as long as each value has one use.
class EpilogueReader {
 public:
  EpilogueReader(const Graph& graph, const Node& node, ValueId start)
      : graph_(graph), node_(node), program_(node.as<Map>()->program) {
    for (int32_t v = 0; v < std::ssize(program_.code); ++v) {
      if (operand(v) == start) value = v;
    }
  }

  static int64_t reads(const Instruction& i, int32_t v) {
    return std::count(i.args.begin(), i.args.begin() + info(i.opcode).arity, v);
  }
  int64_t uses(int32_t v) const {
    int64_t total = std::count(program_.results.begin(), program_.results.end(), v);
    for (const Instruction& i : program_.code) total += reads(i, v);
    return total;
  }

  // The only instruction that uses the value.
  const Instruction* next() const {
    for (const Instruction& i : program_.code) {
      if (reads(i, value) > 0 && uses(value) == 1) return &i;
    }
    return nullptr;
  }
  // The same, if it has this opcode.
  const Instruction* next(Opcode opcode) const {
    const Instruction* i = next();
    return i != nullptr && i->opcode == opcode ? i : nullptr;
  }
  void take(const Instruction* i) { value = static_cast<int32_t>(i - program_.code.data()); }
  int32_t other(const Instruction* i) const { return i->args[0] + i->args[1] - value; }

  ValueId operand(int32_t v) const {
    return program_.code[v].opcode == Opcode::input ? node_.inputs[program_.code[v].args[0]] : -1;
  }
  // NaN unless v is a literal.
  float literal(int32_t v) const {
    const Instruction& i = program_.code[v];
    return i.opcode == Opcode::literal ? static_cast<float>(real(i.value, i.dtype)) : NAN;
  }

  // Empty unless v is a literal, or a constant for each column.
  Constant per_column(int32_t v) const {
    if (!std::isnan(literal(v))) {
      const double number = real(program_.code[v].value, program_.code[v].dtype);
      return Constant::of(from_reals(program_.code[v].dtype, {1}, {&number, 1}));
    }
    const ValueId id = operand(v);
    return id >= 0 && graph_.type(id).size() == graph_.shape(id).back() ? graph_.constant(id)
                                                                        : Constant();
  }

  // Takes a step that combines the value with a constant for each column, and gives the constant.
  Constant take_per_column(Opcode opcode) {
    const Instruction* i = next(opcode);
    const Constant constant = i != nullptr ? per_column(other(i)) : Constant();
    if (constant) take(i);
    return constant;
  }

  // Takes value < 0 ? value * slopes : value, and gives the slopes.
  Constant take_prelu() {
    for (const Instruction& i : program_.code) {
      if (i.opcode != Opcode::select || i.args[2] != value || uses(value) != 3) continue;
      const int32_t found = prelu_slopes(program_, i);
      const bool alone = uses(i.args[0]) == 1 && uses(i.args[1]) == 1;
      const Constant slopes = found >= 0 && alone ? per_column(found) : Constant();
      if (slopes) take(&i);
      return slopes;
    }
    return {};
  }

  bool take_cast(DType to) {
    const Instruction* cast = next(Opcode::cast);
    if (cast == nullptr || cast->dtype != to) return false;
    take(cast);
    return true;
  }

  void take_clamp(Finish& finish) {
    const auto take_bound = [&](Opcode opcode, float& bound) {
      const Instruction* i = next(opcode);
      if (i == nullptr || std::isnan(literal(other(i)))) return;
      bound = literal(other(i));
      take(i);
    };
    if (const Instruction* i = next(Opcode::clamp);
        i != nullptr && literal(i->args[1]) <= literal(i->args[2])) {
      finish.low = literal(i->args[1]);
      finish.high = literal(i->args[2]);
      return take(i);
    }
    take_bound(Opcode::max, finish.low);
    take_bound(Opcode::min, finish.high);
  }

  int32_t value = -1;

 private:
  const Graph& graph_;
  const Node& node_;
  const Program& program_;
};

}  // namespace rabbet::cpu
