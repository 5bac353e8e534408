#include "passes/rewrites.h"

namespace rabbet {

Graph decompose_composites(Graph graph, const PassOptions& options) {
  // A decomposition may hold simpler composites, as Attention's holds a Softmax.
  for (;;) {
    Rewriter rewriter(graph);
    for (const Node& node : graph.nodes) {
      if (!is_composite(node.op) || options.keeps(graph, node)) continue;
      rewriter.begin(node);
      rewriter.set(node, decompose(node.op, rewriter.operands(node)));
    }
    if (!rewriter.begun()) return graph;
    rewriter.copy_rest();
    graph = rewriter.finish();
  }
}

}  // namespace rabbet
