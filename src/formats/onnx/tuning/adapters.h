// Products with constant matrices, and the nodes that add an adapter to them.
#pragma once

#include "formats/graph_tuning.h"
#include "formats/onnx/model.h"
#include "formats/onnx/write/protos.h"

namespace rabbet::onnx {

// Those in functions are left out, since each call may bring another matrix.
struct Products {
  struct Matrix {
    Origin origin;
    std::string name;
    int64_t rows, depth;
    bool is_flipped;  // The file has it as [depth,rows].
    bool takes_sum;   // It is float32, and only these products read it, as it is.
  };
  struct Use {
    size_t matrix;
    DType dtype;
    bool is_backward;  // It is x w, where the first use is x w'.
  };

  std::vector<Matrix> matrices;
  std::map<const SourceNode*, Use> uses;
};

Products find_products(const Body& main);
void add_adapters(ModelProto& model, const Body& main, const Products& products,
                  std::span<const NamedAdapter> adapters);

}  // namespace rabbet::onnx
