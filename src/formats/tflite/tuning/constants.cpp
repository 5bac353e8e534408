#include "formats/tflite/tuning/constants.h"

#include "formats/words.h"

namespace rabbet::tflite {

int64_t constant_behind(const SubgraphDef& graph, std::span<const TensorUse> uses, int64_t tensor) {
  for (int64_t reader = std::ssize(graph.nodes); tensor >= 0 && uses[tensor].writes > 0;) {
    const int64_t writer = uses[tensor].writer;
    if (writer < 0 || writer >= reader) return -1;
    const NodeDef& node = graph.nodes[reader = writer];
    if (!has_word("DEQUANTIZE DENSIFY", node.type) || node.inputs.empty()) return -1;
    tensor = node.inputs[0];
  }
  return tensor >= 0 && graph.tensors[tensor].constant && graph.tensors[tensor].variable < 0
             ? tensor
             : -1;
}

bool has_floats(const SubgraphDef& graph, const NodeDef& node) {
  const auto holds_floats = [&](int64_t tensor) {
    return tensor >= 0 && graph.tensors[tensor].type.dtype == DType::f32;
  };
  return node.op != nullptr && node.problem.empty() && !node.inputs.empty() &&
         node.outputs.size() == 1 && holds_floats(node.inputs[0]) && holds_floats(node.outputs[0]);
}

}  // namespace rabbet::tflite
