// The file behind a listing.
#pragma once

#include "formats/tflite/model.h"
#include "formats/writer.h"

namespace rabbet::tflite {

struct Original {
  struct Graph {
    FlatTable table;
    TensorId first_tensor;
  };
  struct Tensor {
    const TensorDef* def;
    FlatTable table;
  };
  struct Node {
    const NodeDef* def;
    FlatTable table;
    size_t graph;
  };

  const ModelDef& model;
  const Listing& listing;
  size_t entry;
  FlatTable root;
  std::vector<Graph> graphs;
  // In the order of the listing.
  std::vector<Tensor> tensors;
  std::vector<Node> nodes;
};

}  // namespace rabbet::tflite
