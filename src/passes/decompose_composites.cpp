#include <algorithm>

#include "passes/rewrites.h"

namespace rabbet {
namespace {

// Floats hold the sum of this many products of bytes exactly.
constexpr int64_t kExactDepth = 256;

bool multiplies_bytes(const Graph& graph, const Node& node) {
  return node.as<MatMul>() && node.inputs.size() == 4 &&
         size_of(graph.dtype(node.inputs[0])) == 1 && size_of(graph.dtype(node.inputs[1])) == 1 &&
         graph.shape(node.inputs[0]).back() <= 64 * kExactDepth;
}

Value multiply_as_floats(std::span<const Value> in) {
  const Value a = cast(in[0], DType::f32) - cast(in[2], DType::f32);
  const Value b = cast(in[1], DType::f32) - cast(in[3], DType::f32);
  Value sum;
  for (int64_t k = 0; k < a.dim(-1); k += kExactDepth) {
    const int64_t depth = std::min(kExactDepth, a.dim(-1) - k);
    const Value part = cast(matmul(slice(a, -1, k, depth), slice(b, -2, k, depth)), DType::i32);
    sum = sum ? sum + part : part;
  }
  return sum;
}

}  // namespace

Graph decompose_composites(Graph graph, const PassOptions& options) {
  // A decomposition may hold simpler composites, as Attention's holds a Softmax.
  for (;;) {
    Rewriter rewriter(graph);
    for (const Node& node : graph.nodes) {
      const bool of_bytes = multiplies_bytes(graph, node);
      if (!(of_bytes || is_composite(node.op)) || options.keeps(graph, node)) continue;
      rewriter.begin(node);
      const std::vector<Value> operands = rewriter.operands(node);
      rewriter.set(node, of_bytes ? std::vector{multiply_as_floats(operands)}
                                  : decompose(node.op, operands));
    }
    if (!rewriter.begun()) return graph;
    rewriter.copy_rest();
    graph = rewriter.finish();
  }
}

}  // namespace rabbet
