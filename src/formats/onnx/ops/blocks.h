// Weights as MatMulNBits has them, for the operators that are built around it.
#pragma once

#include "formats/onnx/call.h"
#include "ir/blocks.h"

namespace rabbet::onnx {

// The attribute of that name: 2, 4 or 8.
int64_t code_bits(const Call& call, std::string_view name = "bits");
// Whether `accuracy_level` lets activations be rounded to int8.
bool allows_int8(const Call& call);

struct FewBitLayout {
  int64_t rows, depth, bits, block;
};
// The zero points are floats, or packed like the codes, or absent.
BlockWeights few_bit_weights(const FewBitLayout& layout, Value codes, Value scales, Value zeros);

}  // namespace rabbet::onnx
