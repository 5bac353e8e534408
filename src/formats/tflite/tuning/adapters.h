// Products with constant matrices, and the nodes that add an adapter to them.
#pragma once

#include "formats/graph_tuning.h"
#include "formats/tflite/tuning/patch.h"

namespace rabbet::tflite {

struct Matrix {
  Position tensor;  // The constant, before any DEQUANTIZE.
  int64_t rows, depth;
  bool is_flipped;  // The file has it as [depth,rows].
  bool takes_sum;   // It is float32, and only these products read it, as it is.
  Dims products;    // Nodes of its subgraph.
};

std::vector<Matrix> find_matrices(const ModelDef& model, std::span<const uint8_t> reached);
void add_adapter(Patch& patch, const Matrix& matrix, const NamedAdapter& adapter);

}  // namespace rabbet::tflite
