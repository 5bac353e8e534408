#pragma once

#include <deque>

#include "ir/constant.h"

namespace rabbet {

using ValueId = int32_t;
using ValueIds = SmallVector<ValueId>;
// Names of source nodes. The model that was parsed owns the text.
using Names = SmallVector<std::string_view, 2>;

struct ValueInfo {
  SharedType type;
  int32_t producer = -1;  // A position in `nodes`; none for inputs and constants.
  Constant constant;
};

struct Node {
  Op op;
  ValueIds inputs, outputs;
  Names names;

  // Null if the node is another primitive.
  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
};

inline bool is_view(const Node& node) { return node.as<View>() || node.as<Reshape>(); }
// It only gives elements new places, which are known before a run.
inline bool is_move(const Node& node) {
  return is_view(node) || node.as<Concat>() || node.as<Pad>();
}

// Nodes stand in an order in which they can run. An output may be any value, and may repeat.
struct Graph {
  std::deque<ValueInfo> values;
  std::vector<Node> nodes;
  ValueIds inputs, outputs;

  const Type& type(ValueId id) const { return *values[id].type; }
  const Shape& shape(ValueId id) const { return type(id).shape; }
  DType dtype(ValueId id) const { return type(id).dtype; }
  const Constant& constant(ValueId id) const { return values[id].constant; }
  const Node* producer(ValueId id) const {
    return values[id].producer < 0 ? nullptr : &nodes[values[id].producer];
  }
};

// The nodes that compute `outputs` from `inputs` and constants, with their values numbered afresh.
Graph extract(const Graph& graph, std::span<const ValueId> inputs,
              std::span<const ValueId> outputs);

// For each value, how many operands and graph outputs name it.
std::vector<int32_t> count_uses(const Graph& graph);

// Adds the names that `names` lacks, up to a thousand or so in all.
void merge(Names& names, const Names& more);

// One line a node, for debugging and tests.
std::string text(const Graph& graph);

}  // namespace rabbet
