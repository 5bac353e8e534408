#include <algorithm>

#include "passes/catalog.h"
#include "passes/pattern_matching.h"

namespace rabbet {
namespace {

// x w + bias, where no other Map follows that could have been the epilogue.
struct Projection {
  const Node* last;
  ValueId x, w, bias = -1;
};

std::optional<Projection> projection_at(const Rewriter& rewriter, const Node& node) {
  const Expr y(rewriter.graph(), node);
  Expr product = y, bias;
  if (y.is(Opcode::add)) {
    const size_t side = y[0].is_constant() ? 1 : 0;
    product = y[side];
    bias = y[1 - side];
    if (!bias.is_value() || !bias.is_constant() || count(bias.shape()) != bias.shape().back() ||
        !product.as<MatMul>() || rewriter.uses(product.id()) != 1) {
      return {};
    }
  }
  if (!product.as<MatMul>() || !is_float(y.dtype()) || product.shape() != y.shape()) return {};
  const Expr w = product[1];
  if (!w.is_constant() || count(w.shape(), 0, w.shape().size() - 2) != 1) return {};
  return Projection{&node, product[0].id(), w.id(), bias ? bias.id() : -1};
}

Value merged(Rewriter& rewriter, std::span<const Projection> family) {
  std::vector<Value> weights, biases;
  bool biased = false;
  for (const auto& [last, x, w, bias] : family) {
    weights.push_back(rewriter[w]);
    Shape row(weights.back().rank(), 1);
    row.back() = weights.back().dim(-1);
    biases.push_back(broadcast_to(bias < 0 ? literal(weights.back(), 0) : rewriter[bias], row));
    biased = biased || bias >= 0;
  }
  const Value product = matmul(rewriter[family[0].x], concat(weights, -1));
  return biased ? product + concat(biases, -1) : product;
}

}  // namespace

Graph merge_siblings(Graph graph) {
  Rewriter rewriter(graph);
  std::vector<bool> mapped(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (ValueId id : node.inputs) mapped[id] = mapped[id] || node.as<Map>() || node.as<Quantize>();
  }
  std::unordered_map<ValueId, std::vector<Projection>> families;
  std::vector<Projection> all;
  for (const Node& node : graph.nodes) {
    if (mapped[node.outputs[0]]) continue;
    if (const auto projection = projection_at(rewriter, node)) {
      all.push_back(*projection);
      families[projection->x].push_back(*projection);
    }
  }

  constexpr size_t kLargestFamily = 4;  // More would be live at once for little gain.
  for (const Projection& projection : all) {
    const auto& family = families[projection.x];
    if (family.size() < 2 || family.size() > kLargestFamily) continue;
    rewriter.begin(*projection.last, {projection.x});
    int64_t start = 0;
    for (size_t i = 0; family[i].last != projection.last; ++i) {
      start += graph.shape(family[i].w).back();
    }
    // The builder finds that each sibling makes the same product, and joins their names.
    rewriter.set(projection.last->outputs[0],
                 slice(merged(rewriter, family), -1, start, graph.shape(projection.w).back()));
  }
  return rewriter.patch(std::move(graph));
}

}  // namespace rabbet
