#pragma once

#include <deque>

#include "ir/constant.h"

namespace rabbet {

using ValueId = int32_t;
using ValueIds = SmallVector<ValueId>;
// Names of source nodes. The model that was parsed owns the text.
using Names = SmallVector<std::string_view, 2>;

// A tensor that follows from extents alone, such as a shape, or a table of linear size. It is
// worked out for each plan, which takes it as one more input.
struct Derived {
  using Maker = std::function<Tensor(const Type& type, std::span<const int64_t> numbers)>;

  Tensor made(const Type& type, std::span<const int64_t> values) const;

  Extents numbers;
  Maker make;  // Without one, the numbers are the elements, as Formula holds them.
};

struct ValueInfo {
  SharedType type;        // At the present shapes.
  int32_t producer = -1;  // A position in `nodes`; none for inputs, constants and derived values.
  Constant constant;
  std::shared_ptr<const Form> form;  // A plan's values have none.
  bool varies = false;               // False only if `type` holds for all shapes.
  // Also of an input or a node's result, once lowering has asked for its elements.
  std::shared_ptr<const Derived> derived;
};

// A value of that form with no producer.
ValueInfo value_of_form(Form form);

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

  const Form& form(ValueId id) const { return *values[id].form; }
  const Extents& extents(ValueId id) const { return form(id).shape; }
  // These two pin the extents of a graph that is still being traced.
  const Type& type(ValueId id) const { return values[id].varies ? pinned(id) : *values[id].type; }
  const Shape& shape(ValueId id) const { return type(id).shape; }
  // These serve plans too, and pin nothing.
  Extent dim(ValueId id, int64_t axis) const;  // A negative axis counts from the end.
  Extent size(ValueId id) const;
  int64_t rank(ValueId id) const { return std::ssize(values[id].type->shape); }
  DType dtype(ValueId id) const { return values[id].type->dtype; }
  const Constant& constant(ValueId id) const { return values[id].constant; }
  const Node* producer(ValueId id) const {
    return values[id].producer < 0 ? nullptr : &nodes[values[id].producer];
  }
  const Type& pinned(ValueId id) const;
};

// The nodes that compute `outputs` from `inputs` and constants, with their values numbered afresh.
Graph extract(const Graph& graph, std::span<const ValueId> inputs,
              std::span<const ValueId> outputs);

// The same graph for the present shapes alone.
Graph at_present(Graph graph);

// For each value, how many operands and graph outputs name it.
std::vector<int32_t> count_uses(const Graph& graph);

// Adds the names that `names` lacks, up to a thousand or so in all.
void merge(Names& names, const Names& more);

// One line a node, for debugging and tests.
std::string text(const Graph& graph);

}  // namespace rabbet
