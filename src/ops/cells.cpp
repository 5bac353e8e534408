#include "ops/cells.h"

#include "ops/arithmetic.h"

namespace rabbet {

States LstmCell::step(Value a, Value h, Value c) const {
  const int64_t size = c.dim(1);
  const auto block = [&](Value all, const LstmGate& of) {
    return slice(all, 1, of.block.value() * size, size);
  };
  const auto sum_of = [&](const LstmGate& of) {
    Value total = block(a, of);
    if (of.diagonal) total = total + h * of.diagonal;
    if (of.peephole) total = total + c * of.peephole;
    return of.scale ? norm(total, {1}, norm_epsilon) * of.scale + of.shift : total;
  };
  // Gates that are only their blocks take their activation together.
  bool bare = true;
  for (const LstmGate* of : {&input_gate, &output_gate, &forget_gate})
    bare = bare && !of->diagonal && !of->peephole && !of->scale;
  const Value together = bare ? gate(slice(a, 1, 0, cell_gate.block.value() * size)) : Value();
  const auto opening = [&](const LstmGate& of) {
    if (!of.block) return Value();
    return bare ? block(together, of) : gate(sum_of(of));
  };
  Value forget = opening(forget_gate), input = opening(input_gate);
  if (!forget) forget = 1 - input;
  if (!input) input = 1 - forget;
  c = keep(forget * c + input * candidate(sum_of(cell_gate)));
  return {opening(output_gate) * output(c), c};
}

States GruCell::operator()(Value x, const States& states) const {
  const Value h = states[0];
  const int64_t size = h.dim(1);
  const auto early = [&](Value all) { return slice(all, 1, 0, 2 * size); };
  const auto late = [&](Value all) { return slice(all, 1, 2 * size, size); };
  const Value products = matmul(h, linear_before_reset ? r : early(r));
  const Value gates = gate(early(x) + early(products));
  const Value update = slice(gates, 1, 0, size), reset = slice(gates, 1, size, size);
  const Value carried = linear_before_reset ? reset * plus(late(products), bias)
                                            : plus(matmul(reset * h, late(r)), bias);
  return {(1 - update) * candidate(late(x) + carried) + update * h};
}

}  // namespace rabbet
