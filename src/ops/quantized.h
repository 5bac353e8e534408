// Quantized numbers, where real = (stored - zero) * scale.
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

// A scale or zero point, shaped for x: it is one number, or a vector along `axis`.
Value per_axis(Value parameter, Value x, int64_t axis);
// The same, but a matrix's parameter may also have the matrix's rank.
Value for_matrix(Value parameter, Value matrix, int64_t axis);

// `quantize`, `dequantize` or the like.
using ScaledConversion = Value (*)(Value x, Value scale, Value zero);
// With one scale and zero point for each `block` elements along `axis`.
Value by_blocks(ScaledConversion convert, Value x, Value scale, Value zero, int64_t axis,
                int64_t block);

// A Gather of what `by_blocks` dequantizes, as float32, which decodes no other elements. Outside
// `block_axis`, the scale and zero point may have one element for a whole axis.
struct BlockedTable {
  Value stored, scale, zero;
  int64_t block_axis, block;
};
Value gather_dequantized(const BlockedTable& table, Value indices, int64_t axis);

struct QuantizedValue {
  Value stored, scale, zero;
};
// As uint8, whose range is made to span zero and all of x.
QuantizedValue dynamically_quantized(Value x);

// The int32 sums of (a - a_zero) (b - b_zero). Zero points may vary by a's rows and b's columns.
Value integer_matmul(Value a, Value a_zero, Value b, Value b_zero);

// Weights of fewer than eight bits, and their zero points, become int8, which every backend and
// vector loop takes. They stay packed. Other operands are left as they are.
void retype_packed(Value& stored, Value& zero);

// The uint8 numbers that the last axis holds, each byte from its low bits on. `bits` is 2, 4 or 8.
Value unpack_bits(Value bytes, int64_t bits);

}  // namespace rabbet
