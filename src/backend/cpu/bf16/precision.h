// What is rounded to bfloat16 when that is allowed.
#pragma once

#include "ir/graph.h"

namespace rabbet::cpu {

// Halves the weights of products. Where the processor multiplies bfloat16, they get that type, and
// so do the tensors between layers. Maps convert by casts. Products and attention then read
// bfloat16, but their results stay float32 up to a Map that joins them.
void round_to_bf16(Graph& graph);

inline bool is_product(const Node& node) {
  return node.as<Conv>() || node.as<ConvTranspose>() || node.as<MatMul>();
}

// True if the node is a Pool that can read and write bfloat16.
bool pools_bf16(const Graph& graph, const Node& node);

// True if the pass has given a product weights of bfloat16.
inline bool is_bf16_product(const Graph& graph, const Node& node) {
  return is_product(node) && graph.dtype(node.inputs[1]) == DType::bf16;
}

}  // namespace rabbet::cpu
