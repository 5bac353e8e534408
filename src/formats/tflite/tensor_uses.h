// Who reads and writes the tensors of a subgraph.
#pragma once

#include "formats/tflite/model.h"

namespace rabbet::tflite {

// An input of the subgraph counts as a write, and an output as a read.
struct TensorUse {
  int64_t writes = 0, reads = 0;
  int64_t writer = -1, reader = -1;  // The position of the last node that does so.
};

std::vector<TensorUse> tensor_uses(const SubgraphDef& graph);

}  // namespace rabbet::tflite
