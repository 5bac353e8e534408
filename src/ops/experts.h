// Mixtures of experts. The host hands each expert its own rows, and runs it as a function of its
// own, so those that no row has chosen cost nothing.
#pragma once

#include "ir/builder.h"

namespace rabbet {

struct Experts {
  uint64_t key;  // Mixtures with equal keys and constants share their plans.
  // rows[n,H] -> [n,H]. It is kept for later runs: it must hold no Value.
  std::function<Value(Value rows, std::span<const Value> operands)> formula;
  // Each has the experts along its first axis, or is absent. `formula` gets one expert's part.
  std::vector<Value> operands;
};

// x[T,H], int64 chosen[T,k] -> [T,k,H]. The experts that are chosen must exist. Ends a segment,
// unless the builder has stand-ins.
Value consult_experts(Value x, Value chosen, const Experts& experts);

}  // namespace rabbet
