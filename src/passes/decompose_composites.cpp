#include <algorithm>

#include "passes/catalog.h"

namespace rabbet {
namespace {

// Floats hold the sum of this many products of bytes exactly.
constexpr int64_t kExactDepth = 256;
// A deeper product is cut into parts, of which each is a kernel of its own.
constexpr int64_t kMostParts = 64;

// An integer form whose result floats can give exactly.
bool fits_floats(const Graph& graph, const Node& node) {
  const auto narrow = [&](size_t i, int bits) {
    return is_integer(graph.dtype(node.inputs[i])) && bits_of(graph.dtype(node.inputs[i])) <= bits;
  };
  if (const auto* pool = node.as<Pool>()) return pool->kind == Pool::Kind::max && narrow(0, 16);
  return node.as<MatMul>() && node.inputs.size() == 4 && narrow(0, 8) && narrow(1, 8) &&
         graph.extents(node.inputs[0]).back() <= kMostParts * kExactDepth;
}

Value multiply_as_floats(std::span<const Value> in) {
  const Value a = cast(in[0], DType::f32) - cast(in[2], DType::f32);
  const Value b = cast(in[1], DType::f32) - cast(in[3], DType::f32);
  Value sum;
  for (int64_t k = 0; k < a.dim(-1); k += kExactDepth) {
    const Extent depth = std::min<Extent>(kExactDepth, a.dim(-1) - k);
    const Value part = cast(matmul(slice(a, -1, k, depth), slice(b, -2, k, depth)), DType::i32);
    sum = sum ? sum + part : part;
  }
  return sum;
}

std::vector<Value> spell_out(const Node& node, std::span<const Value> in) {
  if (node.as<MatMul>()) return {multiply_as_floats(in)};
  if (node.as<Pool>()) return {cast(emit(node.op, {cast(in[0], DType::f32)}), in[0].dtype())};
  return decompose(node.op, in);
}

}  // namespace

Graph decompose_composites(Graph graph, const PassOptions& options) {
  const auto must_go = [&](const Node& node) {
    return (is_composite(node.op) || fits_floats(graph, node)) && !options.keeps(graph, node);
  };
  // A decomposition may hold simpler composites, as Attention's holds a Softmax.
  while (std::any_of(graph.nodes.begin(), graph.nodes.end(), must_go)) {
    Rewriter rewriter(graph);
    for (const Node& node : graph.nodes) {
      if (must_go(node)) {
        rewriter.builder().names = node.names;
        rewriter.set(node, spell_out(node, rewriter.operands(node)));
      } else {
        rewriter.copy(node);
      }
    }
    graph = rewriter.finish();
  }
  return graph;
}

Graph decompose_steps(Graph graph, const PassOptions& options) {
  return decompose_composites(std::move(graph),
                              {.keeps = [&](const Graph& current, const Node& node) {
                                return !node.as<CacheStep>() || options.keeps(current, node);
                              }});
}

}  // namespace rabbet
