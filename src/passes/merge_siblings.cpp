#include <algorithm>
#include <unordered_map>

#include "passes/catalog.h"
#include "passes/pattern_matching.h"

namespace rabbet {
namespace {

// More would be live at once for little gain.
constexpr size_t kLargestFamily = 4;

// A product with constant weights, and perhaps a bias.
struct Sibling {
  const Node *product, *last;
  ValueId bias = -1;
};

bool has_constant_weights(const Graph& graph, const Node& node) {
  if (!node.as<MatMul>() && !node.as<BlockMatMul>()) return false;
  const auto is_constant = [&](ValueId id) { return bool(graph.constant(id)); };
  const Extents& w = graph.extents(node.inputs[1]);
  return is_float(graph.dtype(node.outputs[0])) && count(w, 0, w.size() - 2) == 1 &&
         std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_constant);
}

// One for each product, in their order.
std::vector<Sibling> find_siblings(const Rewriter& rewriter) {
  const Graph& graph = rewriter.graph();
  std::vector<Sibling> all;
  std::unordered_map<ValueId, size_t> by_result;
  for (const Node& node : graph.nodes) {
    if (has_constant_weights(graph, node)) {
      by_result[node.outputs[0]] = all.size();
      all.push_back({&node, &node});
    }
    const Expr y(graph, node);
    if (!y.is(Opcode::add)) continue;
    const size_t side = y[0].is_constant() ? 1 : 0;
    const Expr product = y[side], bias = y[1 - side];
    if (product.is_value() && by_result.contains(product.id()) && product.shape() == y.shape() &&
        rewriter.uses(product.id()) == 1 && bias.is_value() && bias.is_constant() &&
        count(bias.shape()) == bias.shape().back())
      all[by_result[product.id()]] = {product.node(), &node, bias.id()};
  }
  return all;
}

// The values that a Map reads, which could be their kernel's epilogue.
std::vector<bool> mapped_values(const Graph& graph) {
  std::vector<bool> mapped(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (ValueId id : node.inputs) mapped[id] = mapped[id] || node.as<Map>() || node.as<Quantize>();
  }
  return mapped;
}

// The values that reach an activation through Maps and views alone. Unlike `mapped_values` this
// does not change with the number of rows, which decides which views exist.
std::vector<bool> activated_values(const Graph& graph) {
  const auto bends = [](const Instruction& step) {
    return !is_trivial(step.opcode) && step.opcode != Opcode::div;
  };
  std::vector<bool> activated(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const auto* map = node->as<Map>();
    if (map == nullptr && !is_view(*node)) continue;
    if (!activated[node->outputs[0]] && !(map && std::ranges::any_of(map->program.code, bends)))
      continue;
    for (ValueId id : node->inputs) activated[id] = true;
  }
  return activated;
}

// Equal for products of one value whose weights can be joined.
uint64_t family_key(const Graph& graph, const Node& product) {
  uint64_t key = mix(hash(product.op), product.inputs[0]);
  for (size_t i = 1; product.as<BlockMatMul>() && i < product.inputs.size(); ++i) {
    const Type& type = graph.type(product.inputs[i]);
    key = mix(mix(key, static_cast<uint64_t>(type.dtype)), type.shape[1]);
  }
  return key;
}

int64_t columns_of(const Graph& graph, const Sibling& each) {
  return graph.extents(each.product->outputs[0]).back();
}

Value merged(Rewriter& rewriter, std::span<const Sibling> family) {
  const Node& first = *family[0].product;
  ValueList operands{rewriter[first.inputs[0]]};
  for (size_t i = 1; i < first.inputs.size(); ++i) {
    ValueList parts;
    for (const Sibling& sibling : family) parts.push_back(rewriter[sibling.product->inputs[i]]);
    operands.push_back(concat(parts, first.as<MatMul>() ? -1 : 0));
  }
  const Value product = rewriter.builder().add(first.op, operands)[0];
  if (std::ranges::all_of(family, [](const Sibling& sibling) { return sibling.bias < 0; }))
    return product;
  ValueList biases;
  for (const Sibling& sibling : family) {
    Extents row(product.rank(), 1);
    row.back() = columns_of(rewriter.graph(), sibling);
    biases.push_back(
        broadcast_to(sibling.bias < 0 ? literal(product, 0) : rewriter[sibling.bias], row));
  }
  return product + concat(biases, -1);
}

}  // namespace

Graph merge_siblings(Graph graph) {
  Rewriter rewriter(graph);
  std::vector<Sibling> all = find_siblings(rewriter);
  const std::vector<bool> mapped = mapped_values(graph), activated = activated_values(graph);
  // Blocks are packed once for all shapes, so their families must be the same in every plan. In a
  // step of training they were chosen before its gradients were added, which share them.
  const bool trains = std::ranges::any_of(
      graph.nodes, [](const Node& node) { return node.as<BlockGradient>() || node.as<Again>(); });
  std::erase_if(all, [&](const Sibling& each) {
    const ValueId result = each.last->outputs[0];
    return each.product->as<BlockMatMul>() ? trains || activated[result] : mapped[result];
  });
  std::unordered_map<uint64_t, std::vector<Sibling>> families;
  for (const Sibling& each : all) families[family_key(graph, *each.product)].push_back(each);

  std::ranges::sort(all, {}, [&](const Sibling& each) { return each.last - graph.nodes.data(); });
  for (const Sibling& each : all) {
    const auto& family = families[family_key(graph, *each.product)];
    if (family.size() < 2 || family.size() > kLargestFamily) continue;
    rewriter.begin(*each.last, {each.product->inputs[0]});
    int64_t start = 0;
    for (size_t i = 0; family[i].last != each.last; ++i) start += columns_of(graph, family[i]);
    // The builder finds that each sibling makes the same product, and joins their names.
    rewriter.set(each.last->outputs[0],
                 slice(merged(rewriter, family), -1, start, columns_of(graph, each)));
  }
  return rewriter.patch(std::move(graph));
}

}  // namespace rabbet
