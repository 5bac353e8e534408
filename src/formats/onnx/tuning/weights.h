// Finds a model's weights by how they are read.
#pragma once

#include "formats/onnx/model.h"
#include "formats/onnx/wire.h"
#include "formats/weight_rules.h"

namespace rabbet::onnx {

struct FoundWeights {
  std::vector<NamedWeight> weights;  // In the file's order.
  std::vector<Origin> origins;       // One for each.
};

// It also fills in the `weights` of all bodies. `graph` is the main body's message.
FoundWeights find_weights(const Body& main, Bytes graph);

}  // namespace rabbet::onnx
