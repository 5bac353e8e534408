// One rule for each primitive: the gradient by one operand, given that of the first result.
#pragma once

#include "ops/gradient/sum.h"

namespace rabbet {

// A node as its rule sees it.
struct Derivative {
  Value x() const { return in[operand]; }

  ValueList in, out;
  Value dy;
  size_t operand = 0;
};

// Undoes a broadcast of x.
Value summed_to(Value dx, Value x);

// opcodes.cpp
Value through(const Map& op, const Derivative& d);

// moves.cpp
void through(const View& op, const Derivative& d, GradientSum& sum);
Value through(const Reshape& op, const Derivative& d);
Value through(const Pad& op, const Derivative& d);
Value through(const Gather& op, const Derivative& d);
Value through(const Scatter& op, const Derivative& d);
Value through(const TopK& op, const Derivative& d);
Value through(const Resize& op, const Derivative& d);

// reductions.cpp
Value through(const Reduce& op, const Derivative& d);
Value through(const Prefix& op, const Derivative& d);
Value through(const Softmax& op, const Derivative& d);
Value through(const Norm& op, const Derivative& d);
// What a Norm multiplies by.
Value inverse_deviation(const Norm& op, Value x);

// products.cpp
void through(const MatMul& op, const Derivative& d, GradientSum& sum);
Value through(const BlockMatMul& op, const Derivative& d);
Value through(const Conv& op, const Derivative& d);
Value through(const ConvTranspose& op, const Derivative& d);
Value through(const Pool& op, const Derivative& d);
Value through(const Attention& op, const Derivative& d);

// recurrent.cpp: a Recurrent of floats in the other primitives, one step after another.
std::vector<Value> unroll(const Recurrent& op, std::span<const Value> in);

}  // namespace rabbet
