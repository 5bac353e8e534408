#include "ir/cell.h"

namespace rabbet {
namespace {

Value gate_block(Value gates, int64_t block, int64_t size) {
  return slice(gates, 1, block * size, size);
}

Value before_activation(const CellVariant& cell, const LstmGate& gate, Value a, Value c) {
  Value sum = gate_block(a, gate.block.value(), c.dim(1));
  if (gate.peephole) sum = sum + c * gate.peephole;
  return gate.scale ? norm(sum, {1}, cell.norm_epsilon) * gate.scale + gate.shift : sum;
}

Value gru_step(const Recurrent& op, const CellVariant& cell, Value x, Value h, Value r,
               Value bias) {
  constexpr int64_t kUpdate = 0, kReset = 1, kCandidate = 2;
  const auto part = [&](Value gates, int64_t block) { return gate_block(gates, block, h.dim(1)); };
  const Value recurrent = matmul(h, r), a = x + recurrent;
  const Value update = cell.gate(part(a, kUpdate)), reset = cell.gate(part(a, kReset));
  const Value carried = op.linear_before_reset ? reset * (part(recurrent, kCandidate) + bias)
                                               : matmul(reset * h, part(r, kCandidate)) + bias;
  return (1 - update) * cell.candidate(part(x, kCandidate) + carried) + update * h;
}

}  // namespace

CellState lstm_step(const CellVariant& cell, Value a, Value c) {
  const auto opening = [&](const LstmGate& gate) {
    return gate.block ? cell.gate(before_activation(cell, gate, a, c)) : Value();
  };
  Value forget = opening(cell.forget_gate), input = opening(cell.input_gate);
  if (!forget) forget = 1 - input;
  if (!input) input = 1 - forget;
  c = cell.keep(forget * c +
                input * cell.candidate(before_activation(cell, cell.candidate_gate, a, c)));
  return {opening(cell.output_gate) * cell.output(c), c};
}

Value stack_steps(Value x, bool reverse, const std::function<Value(Value)>& step) {
  const int64_t steps = x.dim(0);
  std::vector<Value> outputs(steps);
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t t = reverse ? steps - 1 - i : i;
    outputs[t] = step(pick(x, 0, t));
  }
  return stack(outputs, 0);
}

std::vector<Value> unroll_cells(const Recurrent& op, std::span<const Value> operands,
                                const CellVariant& cell) {
  using enum Recurrent::Cell;
  const Value x = operands[0], r = transpose(operands[1], {1, 0});
  CellState state{operands[2], op.cell == lstm ? operands[3] : Value()};
  const auto step = [&](Value now) {
    if (op.cell == rnn) state.h = cell.candidate(now + matmul(state.h, r));
    if (op.cell == lstm) state = lstm_step(cell, now + matmul(state.h, r), state.c);
    if (op.cell == gru) state.h = gru_step(op, cell, now, state.h, r, operands[3]);
    return state.h;
  };
  const Value y = x.dim(0) > 0 ? stack_steps(x, op.reverse, step)
                               : broadcast_to(state.h, {0, state.h.dim(0), state.h.dim(1)});
  std::vector<Value> results{y, state.h};
  if (state.c) results.push_back(state.c);
  return results;
}

}  // namespace rabbet
