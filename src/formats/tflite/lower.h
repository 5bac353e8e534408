// The walk over a subgraph's nodes.
#pragma once

#include "formats/tflite/model.h"
#include "ops/liveness.h"

namespace rabbet::tflite {

// Walks a subgraph and those that it calls, and carries the model's state from one to the next.
class Walker {
 public:
  Walker(Builder& builder, std::vector<Value> state);

  // `watch` sees the nodes of `graph`, but not those of the subgraphs that it calls.
  std::vector<Value> run(const SubgraphDef& graph, std::span<const Value> inputs,
                         const Watcher& watch = {});

  Builder& builder;
  std::vector<Value> state;
  std::vector<const NodeDef*> hoisted;  // Products whose operand is already their result.

 private:
  Liveness live_state_;
};

// Inputs, then state -> outputs, then state.
std::vector<Value> lower_with_state(Builder& builder, const SubgraphDef& graph,
                                    std::span<const Value> operands, const Watcher& watch);

}  // namespace rabbet::tflite
