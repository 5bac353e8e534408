// The cells of recurrent layers, step by step. With a = x[t] + h r', cut into its gates:
//   rnn    h = candidate(a)
//   lstm   c = keep(gate(a_f) c + gate(a_i) candidate(a_g));  h = gate(a_o) output(c)
//   gru    h = (1 - gate(a_z)) candidate(n) + gate(a_z) h, with n as in `Recurrent`
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

// One of an LSTM's gates. Before its activation it is norm(a + c * peephole) * scale + shift.
struct LstmGate {
  // Which block of `a` is its own. If the input or the forget gate has none, it is 1 - the other.
  std::optional<int64_t> block;
  Value peephole;      // May be absent. The output gate's sees the new c.
  Value scale, shift;  // Without them there is no norm.
};

// How a cell may differ from that of the Recurrent primitive, which the defaults describe.
struct CellVariant {
  using Formula = std::function<Value(Value)>;

  Formula gate = [](Value x) { return sigmoid(x); };
  Formula candidate = [](Value x) { return tanh(x); };

  // The rest is for an LSTM.
  Formula output = [](Value x) { return tanh(x); };
  Formula keep = [](Value c) { return c; };  // May clip the new c, or round it as it is stored.
  LstmGate input_gate{0}, output_gate{1}, forget_gate{2}, candidate_gate{3};
  double norm_epsilon = 0;
};

// Only an LSTM has a `c`.
struct CellState {
  Value h, c;
};

// One step, from a[B,gates*H] and c[B,H]. A layer that projects h does so to the result.
CellState lstm_step(const CellVariant& cell, Value a, Value c);

// Stacks what `step` gives for each x[t], of which there must be some.
Value stack_steps(Value x, bool reverse, const std::function<Value(Value)>& step);

// The results of the primitive on these operands, as one cell a step.
std::vector<Value> unroll_cells(const Recurrent& op, std::span<const Value> operands,
                                const CellVariant& cell = {});

}  // namespace rabbet
