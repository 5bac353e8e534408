// Rebuilds a graph through a Builder, which checks, folds and merges what a pass makes.
#pragma once

#include "ir/value_ops.h"
#include "passes/passes.h"

namespace rabbet {

// A ValueId names a value of the old graph, and a Value one of the new. A pass either adds every
// node and calls `finish`, or replaces a few, each after `begin`, and calls `patch`.
class Rewriter {
 public:
  explicit Rewriter(const Graph& graph);

  const Graph& graph() const { return graph_; }
  Builder& builder() { return builder_; }
  int32_t uses(ValueId id) const { return uses_[id]; }

  bool has(ValueId id) const { return values_[id] || graph_.constant(id); }
  Value operator[](ValueId id);
  ValueList operands(const Node& node);
  void set(ValueId id, Value value) { values_[id] = value; }
  void set(const Node& node, std::span<const Value> results);
  // Adds the node unchanged.
  void copy(const Node& node);

  // Credits what is built next to all the nodes from `leaves` down to `node`, which it must
  // replace. From here on, the builder sees a value that has not been replaced as an input.
  void begin(const Node& node, std::span<const ValueId> leaves);
  void begin(const Node& node, std::initializer_list<ValueId> leaves) {
    begin(node, std::span(leaves));
  }
  void begin(const Node& node) { begin(node, node.inputs); }

  Graph finish();
  // Takes the old graph and puts the new nodes in. Unlike `finish`, it leaves it to a later pass to
  // join them with the views and duplicates around them.
  Graph patch(Graph graph);

 private:
  // Where a replacement goes among the old nodes, and where it starts among the new.
  struct Splice {
    size_t before, first;
  };

  const Graph& graph_;
  Builder builder_;
  std::vector<Value> values_;
  std::vector<int32_t> uses_;
  std::vector<Splice> splices_;
  std::vector<ValueId> originals_;  // Of the builder's inputs.
};

// Looks back from `node` in the old graph. If it finds its pattern, it calls Rewriter::begin and
// gives the new value of the node's one result.
using Rule = Value (*)(Rewriter&, const Node& node);

// One sweep, in which the first rule that matches a node replaces it.
Graph apply_rules(Graph graph, std::initializer_list<Rule> rules);

}  // namespace rabbet
