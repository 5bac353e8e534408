#include "passes/rewriter.h"

#include <algorithm>

namespace rabbet {
namespace {

void replace_nodes(Graph& graph, std::span<Node* const> last_to_first) {
  for (ValueInfo& value : graph.values) value.producer = -1;
  std::vector<Node> nodes;
  nodes.reserve(last_to_first.size());
  for (auto node = last_to_first.rbegin(); node != last_to_first.rend(); ++node) {
    for (const ValueId id : (*node)->outputs)
      graph.values[id].producer = static_cast<int32_t>(nodes.size());
    nodes.push_back(std::move(**node));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace

Rewriter::Rewriter(const Graph& graph)
    : graph_(graph),
      values_(graph.values.size()),
      uses_(count_uses(graph)),
      originals_(graph.inputs.begin(), graph.inputs.end()) {
  for (ValueId id : graph.inputs) values_[id] = builder_.input(graph.form(id));
}

Value Rewriter::operator[](ValueId id) {
  if (!values_[id] && graph_.constant(id)) values_[id] = builder_.constant(graph_.constant(id));
  if (!values_[id] && !splices_.empty()) {
    values_[id] = builder_.input(graph_.form(id));
    originals_.push_back(id);
  }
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
  if (builder_.graph().nodes.empty()) builder_.reserve_like(graph_);
  builder_.names = node.names;
  set(node, builder_.copy(graph_, node, operands(node)));
}

void Rewriter::begin(const Node& node, std::span<const ValueId> leaves) {
  splices_.push_back(
      {static_cast<size_t>(&node - graph_.nodes.data()), builder_.graph().nodes.size()});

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
  // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): they lie in one array.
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

Graph Rewriter::patch(Graph graph) {
  if (splices_.empty()) return graph;
  const Graph& added = builder_.graph();
  std::vector<ValueId> ids(added.values.size(), -1);
  for (size_t i = 0; i < originals_.size(); ++i) ids[added.inputs[i]] = originals_[i];
  for (size_t id = 0; id < ids.size(); ++id) {
    if (ids[id] >= 0) continue;
    ids[id] = static_cast<ValueId>(graph.values.size());
    graph.values.push_back(added.values[id]);
  }
  const auto redirect = [&](ValueIds& list) {
    for (ValueId& id : list) id = values_[id] ? ids[values_[id].id()] : id;
  };
  redirect(graph.outputs);

  // Backward, so that only what is needed is kept.
  std::vector<uint8_t> needed(graph.values.size());
  for (const ValueId id : graph.outputs) needed[id] = true;
  std::vector<Node*> kept;
  const auto visit = [&](Node& node) {
    if (std::none_of(node.outputs.begin(), node.outputs.end(),
                     [&](ValueId id) { return needed[id]; }))
      return;
    for (const ValueId id : node.inputs) needed[id] = true;
    kept.push_back(&node);
  };
  std::vector<Node> fresh = added.nodes;
  size_t next = fresh.size();
  for (size_t n = graph.nodes.size(); n-- > 0;) {
    redirect(graph.nodes[n].inputs);
    visit(graph.nodes[n]);
    if (splices_.empty() || splices_.back().before != n) continue;
    while (next > splices_.back().first) {
      Node& node = fresh[--next];
      for (ValueId& id : node.inputs) id = ids[id];
      for (ValueId& id : node.outputs) id = ids[id];
      visit(node);
    }
    splices_.pop_back();
  }
  replace_nodes(graph, kept);
  return graph;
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
  return rewriter.patch(std::move(graph));
}

}  // namespace rabbet
