// The walk over a subgraph's nodes.
#pragma once

#include <deque>

#include "formats/tflite/model.h"

namespace rabbet::tflite {

// Walks a subgraph and those that it calls, and carries the model's state from one to the next.
class Walker {
 public:
  Walker(Builder& builder, std::vector<Value> state, Watcher watch = {});
  Walker(const Walker&) = delete;
  Walker& operator=(const Walker&) = delete;
  ~Walker();

  std::vector<Value> run(const Subgraph& graph, std::span<const Value> inputs);
  // The nodes lowered so far, each time that it was.
  int64_t node_count() const { return node_count_; }

  Builder& builder;
  std::vector<Value> state;

 private:
  struct Walk {
    const Subgraph& graph;
    std::vector<Value> values;
    std::vector<int64_t> written;  // The tensors, less those that `live` has found dead.
    int64_t position = 0;
  };
  Value read(const Walk& walk, int64_t tensor);
  void lower(Walk& walk, const NodeDef& node);
  std::vector<Value> live();

  Watcher watch_;
  std::function<std::vector<Value>()> outer_live_;
  std::deque<Walk> walks_;
  int64_t node_count_ = 0;
};

// Inputs, then state -> outputs, then state.
std::vector<Value> lower_with_state(Builder& builder, const Subgraph& graph,
                                    std::span<const Value> operands, const Watcher& watch);

}  // namespace rabbet::tflite
