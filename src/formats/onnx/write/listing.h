// Lists the nodes and tensors of a model's graphs, and remembers where each came from.
#pragma once

#include "formats/onnx/model.h"
#include "formats/writer.h"

namespace rabbet::onnx {

class ListingIndex {
 public:
  struct Node {
    const SourceNode* source;
    int64_t graph;
  };
  // The main one is first, and each comes after the one that it lies in.
  struct Graph {
    int64_t outer = -1;
    const SourceNode* owner = nullptr;
    std::string_view attribute;
  };

  // Fills `listing`, which must outlive it.
  ListingIndex(Listing& listing, const Body& main);

  // What is known so far of a tensor, which may be absent.
  const Type* type(TensorId id) const;
  // Of a tensor of floats, even if no run has seen it.
  DType float_type(TensorId id) const;

  const Listing& listing;
  std::vector<Node> nodes;
  std::vector<Graph> graphs;

 private:
  using IdsByName = std::unordered_map<std::string_view, TensorId>;

  // Gives the ids of its outputs.
  Dims list_body(Listing& to, const Body& body, const Dims& outer_ids,
                 const IdsByName& outer_names);
  std::optional<DType> result_type(const SourceNode& node, const Dims& inputs) const;

  // For each tensor, the float type that flows to it from the inputs, constants and casts.
  std::vector<std::optional<DType>> floats_;
};

}  // namespace rabbet::onnx
