// Rewrites a graph fresh from an importer into one that suits a backend.
#pragma once

#include "ir/graph.h"

namespace rabbet {

struct PassOptions {
  // Whether the backend has a kernel for a composite, or for the integer form of a Conv, MatMul or
  // Pool. Other composites are decomposed, and other integer forms are not made. For a Quantize or
  // a Dequantize, answer false to get a Map, which can fuse.
  std::function<bool(const Graph&, const Node&)> keeps = [](const Graph&, const Node&) {
    return false;
  };
  bool has_narrow_upsampling = false;  // It has a kernel for a ConvTranspose to a few channels.
  size_t max_instructions = 64;        // Of a fused Map.
};

// The result has the same inputs and outputs, in the same order and of the same types.
Graph optimize(Graph graph, const PassOptions& options);

// The same for any backend, and for differentiating: patterns are recovered and permutations have
// cancelled, composites stay, and each Map is one operation.
Graph tidy(Graph graph);

}  // namespace rabbet
