// What adapters and new last layers ask of a node's operands.
#pragma once

#include "formats/tflite/tensor_uses.h"

namespace rabbet::tflite {

// The constant that `tensor` is, or that it is dequantized or densified from; otherwise -1.
int64_t constant_behind(const SubgraphDef& graph, std::span<const TensorUse> uses, int64_t tensor);
// It is a built-in operator, and its first operand and its one result are float32.
bool has_floats(const SubgraphDef& graph, const NodeDef& node);

}  // namespace rabbet::tflite
