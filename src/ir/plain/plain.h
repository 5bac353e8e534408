// The plain evaluator's kernels. Results come allocated, with the types that `infer` gave.
#pragma once

#include "ir/evaluate.h"

namespace rabbet::plain {

using TensorSpan = std::span<const Tensor>;

void run(const Map& op, TensorSpan in, TensorSpan out);
void run(const Reduce& op, TensorSpan in, TensorSpan out);
void run(const Prefix& op, TensorSpan in, TensorSpan out);
void run(const TopK& op, TensorSpan in, TensorSpan out);

void run(const MatMul& op, TensorSpan in, TensorSpan out);
void run(const Conv& op, TensorSpan in, TensorSpan out);
void run(const ConvTranspose& op, TensorSpan in, TensorSpan out);
void run(const Pool& op, TensorSpan in, TensorSpan out);
void run(const Recurrent& op, TensorSpan in, TensorSpan out);

void run(const Resize& op, TensorSpan in, TensorSpan out);
void run(const View& op, TensorSpan in, TensorSpan out);
void run(const Concat& op, TensorSpan in, TensorSpan out);
void run(const Pad& op, TensorSpan in, TensorSpan out);
void run(const Gather& op, TensorSpan in, TensorSpan out);
void run(const Scatter& op, TensorSpan in, TensorSpan out);

int64_t dot(const Dims& index, const Dims& strides);
// A binary opcode at full width, not yet rounded to `dtype`.
Scalar combine(Opcode opcode, DType dtype, Scalar a, Scalar b);

}  // namespace rabbet::plain
