// One step of an LSTM and of a GRU, for `recur`.
#pragma once

#include "ops/recurrent.h"

namespace rabbet {

using Activation = std::function<Value(Value)>;

// Before its activation a gate is norm(a + h * diagonal + c * peephole) * scale + shift.
struct LstmGate {
  // Which block of `a` is its own. If the input or the forget gate has none, it is 1 - the other.
  std::optional<int64_t> block;
  Value diagonal, peephole;  // Either may be absent. The output gate's peephole sees the new c.
  Value scale, shift;        // Without them there is no norm.
};

// c = keep(gate(forget) c + gate(input) candidate(cell));  h = gate(output) output(c)
struct LstmCell {
  Activation gate, candidate, output;
  Activation keep = [](Value c) { return c; };  // May clip the new c, or round it as it is stored.
  LstmGate input_gate{0}, output_gate{1}, forget_gate{2};
  LstmGate cell_gate{3};  // Its block is the last.
  double norm_epsilon = 0;

  // The next h and c, from a = x[t] + h r'. A layer that projects h does so to the result.
  States step(Value a, Value h, Value c) const;
};

// With the gates z, s and n:  h = (1 - gate(z)) candidate(n) + gate(z) h, where n is
// x_n + gate(s) (h r_n' + bias) with `linear_before_reset`, or else x_n + (gate(s) h) r_n' + bias.
struct GruCell {
  Activation gate, candidate;
  Value r;     // [H,3H]
  Value bias;  // [H], or absent.
  bool linear_before_reset;

  States operator()(Value x, const States& states) const;
};

}  // namespace rabbet
