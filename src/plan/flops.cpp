#include "plan/flops.h"

#include <algorithm>

#include "ir/cell.h"

namespace rabbet {

int64_t flops_of(const Graph& graph, const Node& node) {
  const auto size = [&](size_t operand) { return graph.type(node.inputs[operand]).size(); };
  const auto shape = [&](size_t operand) -> const Shape& {
    return graph.shape(node.inputs[operand]);
  };
  const int64_t results = graph.type(node.outputs[0]).size();
  if (results == 0) return 0;
  if (node.as<MatMul>() || node.as<BlockMatMul>()) return 2 * results * shape(0).back();
  if (node.as<Projection>()) return 2 * size(0) * shape(1)[0];
  if (node.as<Conv>()) return 2 * results * (size(1) / shape(1)[0]);
  if (node.as<ConvTranspose>()) return 2 * count(shape(0), 0, shape(0).size() - 1) * size(1);
  if (node.as<Attention>() || node.as<CacheAttention>())
    return 2 * (size(0) + results) * shape(1)[2];
  if (node.as<FilterGradient>()) return 2 * size(1) * (results / shape(1).back());
  if (node.as<BlockGradient>()) return 2 * results * shape(0).back();
  if (node.as<AttentionGradient>())
    return 2 * (3 * size(0) + 2 * size(node.inputs.size() - 1)) * shape(1)[2];
  if (node.as<CacheStep>()) return 2 * (size(0) + results) * shape(CacheStep::kKeys)[2];
  if (const auto* recurrent = node.as<Recurrent>())
    return 2 * count(shape(0), 0, 2) * recurrent->cell->work();
  return node.inputs.empty() ? results : std::max(results, size(0));
}

}  // namespace rabbet
