// Finds the quantized weights behind a value, through any views, reshapes and casts between floats.
#pragma once

#include <optional>

#include "ir/blocks.h"

namespace rabbet {

// Where elements lie in a dense tensor.
struct Addresses {
  Shape shape;
  Dims strides;
  int64_t offset = 0;

  // False if no strides describe the result of this View or Reshape.
  bool follow(const Op& op);
};

// A value that is some of the elements of (codes - zero) * scale, or of `codes` alone.
struct QuantizedTensor {
  Constant codes, scale, zero;
  Addresses elements;
};

// Empty unless it comes from a Dequantize of constants, or from a constant in blocks.
std::optional<QuantizedTensor> find_quantized(const Graph& graph, ValueId id);

// Weights whose row i has the scales and zero points of row (first_row + i) / rows_alike.
struct QuantizedMatrix {
  BlockWeights weights;
  int64_t first_row = 0, rows_alike = 1;
};

// The tensor's elements must be a matrix [N,K]. The result is made of views of the constants, and
// is empty if no block format describes them.
std::optional<QuantizedMatrix> as_blocks(Builder& builder, const QuantizedTensor& tensor);

}  // namespace rabbet
