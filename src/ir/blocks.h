// Formulas over weights that are quantized in blocks.
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

// A matrix [N,K] as BlockMatMul takes it.
struct BlockWeights {
  const BlockFormat* format;
  Value bytes;
  int64_t depth;  // K
  // For bare codes alone. The zero points may be absent.
  Value scales, zeros;
  int64_t group = 0;
};

// As float32 [N,K].
Value decode_blocks(const BlockWeights& w);
// The rows that indices[I...] name, as float32 [I...,K]. No others are decoded.
Value gather_blocks(const BlockWeights& w, Value indices);
// x[...,K] times the transposed matrix. `int8` is BlockMatMul's.
Value block_matmul(Value x, const BlockWeights& w, bool int8);

// The constant whose elements, in order, are the first values of the blocks in `bytes`: float32, or
// bare codes as integers. Products and lookups read the bytes; what else reads it decodes it.
Constant from_blocks(const Type& type, const BlockFormat& format, const Constant& bytes);

// For `decompose`.
BlockWeights block_operands(const BlockMatMul& op, int64_t depth, std::span<const Value> operands);
Value decode_and_multiply(const BlockMatMul& op, std::span<const Value> operands);

}  // namespace rabbet
