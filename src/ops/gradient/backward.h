// Differentiation in reverse, over primitives whose Maps hold one operation each. Gradients are
// float32, or float64 for that type.
#pragma once

#include <map>

#include "ops/gradient/sum.h"

namespace rabbet {

inline Opcode last_opcode(const Map& op) { return op.program.code[op.program.results[0]].opcode; }

// The same elements, as a value that nothing has read yet.
Value again(Value x);

// False if the results change with this operand only in jumps, or not at all.
bool has_slope(const Graph& graph, const Node& node, size_t operand);

// Adds what the gradient of a value's producer will want, so that less has to be kept until then.
void prepare_gradient(Value y);

class Backward {
 public:
  // Each of `xs` is a value of its own, such as `again` gives.
  explicit Backward(std::vector<Value> xs);

  void add(Value y, Value dy);
  // Gives each x's position and its gradient, as soon as that is whole. It is absent if it is zero.
  // Fails if host code lies on the way.
  void run(const std::function<void(size_t x, Value dx)>& found);

 private:
  bool varies(ValueId id);
  GradientSum& sum_of(Value x);
  // The same elements, computed again from values that are kept anyway; or else y.
  Value recalled(Value y, int depth);
  void pass_on(Node node);  // A copy, since it adds nodes.

  std::vector<Value> xs_;
  Builder& builder_;
  ValueId first_;             // No lower id varies.
  std::vector<bool> varies_;  // From that on: it follows from the xs by slopes.
  std::map<ValueId, GradientSum> pending_, arrived_;  // The latter are of the xs.
  std::map<ValueId, Value> recalled_;
};

// The gradient of the sum of f's result by each of `xs`. `f` is given stand-ins for them. It is
// refused if a shape on the way depends on the data.
std::vector<Value> gradients(const std::function<Value(std::span<const Value>)>& f,
                             std::vector<Value> xs);

}  // namespace rabbet
