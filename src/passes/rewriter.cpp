#include "passes/rewriter.h"

#include <algorithm>

namespace rabbet {

Rewriter::Rewriter(const Graph& graph)
    : graph_(graph), values_(graph.values.size()), uses_(count_uses(graph)) {
  builder_.reserve_like(graph);
  for (ValueId id : graph.inputs) values_[id] = builder_.input(graph.type(id));
}

Value Rewriter::operator[](ValueId id) {
  if (!values_[id] && graph_.constant(id)) values_[id] = builder_.constant(graph_.constant(id));
  return values_[id];
}

ValueList Rewriter::operands(const Node& node) {
  ValueList values;
  values.reserve(node.inputs.size());
  for (ValueId id : node.inputs) values.push_back((*this)[id]);
  return values;
}

void Rewriter::set(const Node& node, std::span<const Value> results) {
  for (size_t i = 0; i < results.size(); ++i) set(node.outputs[i], results[i]);
}

void Rewriter::copy(const Node& node) {
  builder_.names = node.names;
  set(node, builder_.copy(graph_, node, operands(node)));
}

void Rewriter::copy_until(size_t end) {
  for (; done_ < end; ++done_) copy(graph_.nodes[done_]);
}

void Rewriter::begin(const Node& node, std::span<const ValueId> leaves) {
  copy_until(static_cast<size_t>(&node - graph_.nodes.data()));
  ++done_;

  SmallVector<const Node*, 16> replaced{&node};
  for (size_t i = 0; i < replaced.size(); ++i) {
    for (ValueId id : replaced[i]->inputs) {
      const Node* producer = graph_.producer(id);
      if (producer && std::find(leaves.begin(), leaves.end(), id) == leaves.end() &&
          std::find(replaced.begin(), replaced.end(), producer) == replaced.end()) {
        replaced.push_back(producer);
      }
    }
  }
  std::sort(replaced.begin(), replaced.end());
  builder_.names.clear();
  for (const Node* part : replaced) merge(builder_.names, part->names);
}

Graph Rewriter::finish() {
  std::vector<Value> outputs;
  outputs.reserve(graph_.outputs.size());
  for (ValueId id : graph_.outputs) outputs.push_back((*this)[id]);
  return builder_.finish(outputs);
}

Graph apply_rules(Graph graph, std::initializer_list<Rule> rules) {
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes) {
    for (Rule rule : rules) {
      if (Value value = rule(rewriter, node)) {
        rewriter.set(node.outputs[0], value);
        break;
      }
    }
  }
  if (!rewriter.begun()) return graph;
  rewriter.copy_rest();
  return rewriter.finish();
}

}  // namespace rabbet
