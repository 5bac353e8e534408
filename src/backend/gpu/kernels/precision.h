// What is rounded to halves, float16 or bfloat16, when that is allowed.
#pragma once

#include "ir/graph.h"

namespace rabbet::gpu {

// Float32 if nothing may be rounded.
inline DType halves_of(Precision precision) {
  return precision == Precision::f16    ? DType::f16
         : precision == Precision::bf16 ? DType::bf16
                                        : DType::f32;
}

inline bool is_product(const Node& node) {
  return node.as<Conv>() || node.as<ConvTranspose>() || node.as<MatMul>();
}

// Stores as `halves` the float32 values that a product reads, and those that follow from one,
// unless they are thin. Masks and coordinates, which need the range, are not among those. Kernels
// still compute in float32, so the nodes stay as they are; `runs_here` says which of them will be
// kernels. The queries and the result of a prompt's attention are halves too.
void store_as_half(Graph& graph, DType halves, const std::function<bool(const Node&)>& runs_here);

// True for a short convolution of a float32 value: neither that nor the weights are rounded.
bool is_exact(const Graph& graph, const Node& node);

}  // namespace rabbet::gpu
