#include "passes/pattern_matching.h"

namespace rabbet {

const Instruction* Expr::operation() const {
  const auto* map = as<Map>();
  if (!map || map->program.results.size() != 1) return nullptr;
  const auto& code = map->program.code;
  const Instruction& last = code[map->program.results[0]];
  if (is_leaf(last.opcode)) return nullptr;
  // An argument that is not used is 0, and the first instruction is an input or a literal.
  for (const int32_t argument : last.args) {
    if (!is_leaf(code[argument].opcode)) return nullptr;
  }
  return &last;
}

bool Expr::is(Opcode opcode) const {
  const Instruction* last = operation();
  return last && last->opcode == opcode;
}

Expr Expr::operator[](size_t i) const {
  if (!node()) return {};
  const auto* map = as<Map>();
  if (!map) return {*graph_, node()->inputs[i]};
  const Instruction* last = operation();
  if (!last) return {};
  const Instruction& argument = map->program.code[last->args[i]];
  if (argument.opcode == Opcode::input) return {*graph_, node()->inputs[argument.args[0]]};
  Expr literal;
  literal.literal_ = real(argument.value, argument.dtype);
  return literal;
}

std::optional<double> Expr::number() const {
  if (!graph_) return literal_;
  if (!is_constant() || graph_->size(id_) != 1) return {};
  return real(load(dtype(), graph_->constant(id_).view().data), dtype());
}

WithNumber with_number(Expr expr, Opcode commutative) {
  if (!expr.is(commutative)) return {};
  for (size_t side : {1, 0}) {
    if (auto number = expr[side].number()) return {expr[1 - side], *number};
  }
  return {};
}

WithNumber unscaled(Expr expr) {
  constexpr int kLongestChain = 4;  // Keeps matching linear in the size of the graph.
  WithNumber result{expr, 1};
  for (int i = 0; i < kLongestChain; ++i) {
    if (auto [x, factor] = with_number(result.x, Opcode::mul); x) {
      result = {x, result.number * factor};
    } else if (auto divisor = result.x.is(Opcode::div) ? result.x[1].number() : std::nullopt) {
      result = {result.x[0], result.number / *divisor};
    } else {
      break;
    }
  }
  return result;
}

Expr unguarded(Expr y) {
  const bool guards = y.is(Opcode::select) && y[1].number() == 0 && y[0].is(Opcode::not_equal) &&
                      y[0][0] == y[2] && y[0][1] == y[2];
  return guards ? y[2] : y;
}

}  // namespace rabbet
