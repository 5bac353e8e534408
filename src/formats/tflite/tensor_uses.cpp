#include "formats/tflite/tensor_uses.h"

namespace rabbet::tflite {

std::vector<TensorUse> tensor_uses(const SubgraphDef& graph) {
  std::vector<TensorUse> uses(graph.tensors.size());
  for (const int64_t tensor : graph.inputs) ++uses[tensor].writes;
  for (const int64_t tensor : graph.outputs) ++uses[tensor].reads;
  for (int64_t position = 0; position < std::ssize(graph.nodes); ++position) {
    for (const int64_t tensor : graph.nodes[position].inputs) {
      if (tensor < 0) continue;
      uses[tensor].reader = position;
      ++uses[tensor].reads;
    }
    for (const int64_t tensor : graph.nodes[position].outputs) {
      uses[tensor].writer = position;
      ++uses[tensor].writes;
    }
  }
  return uses;
}

}  // namespace rabbet::tflite
