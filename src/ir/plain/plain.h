// The plain evaluator's kernels. Results come allocated, with the types that `infer` gave.
#pragma once

#include "ir/evaluate.h"

namespace rabbet::plain {

using Tensors = std::span<const Tensor>;

void run(const Map& op, Tensors in, Tensors out);
void run(const Reduce& op, Tensors in, Tensors out);
void run(const Prefix& op, Tensors in, Tensors out);
void run(const TopK& op, Tensors in, Tensors out);

void run(const MatMul& op, Tensors in, Tensors out);
void run(const Conv& op, Tensors in, Tensors out);
void run(const ConvTranspose& op, Tensors in, Tensors out);
void run(const Pool& op, Tensors in, Tensors out);

void run(const Resize& op, Tensors in, Tensors out);
void run(const View& op, Tensors in, Tensors out);
void run(const Concat& op, Tensors in, Tensors out);
void run(const Pad& op, Tensors in, Tensors out);
void run(const Gather& op, Tensors in, Tensors out);
void run(const Scatter& op, Tensors in, Tensors out);

int64_t dot(const Dims& index, const Dims& strides);
// A binary opcode at full width, not yet rounded to `dtype`.
Scalar combine(Opcode opcode, DType dtype, Scalar a, Scalar b);

}  // namespace rabbet::plain
