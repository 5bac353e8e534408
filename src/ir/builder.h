#pragma once

#include <unordered_map>

#include "base/key_table.h"
#include "ir/graph.h"

namespace rabbet {

class Builder;

// A cheap handle on a value of a graph under construction. A default one stands for "absent".
class Value {
 public:
  Value() = default;
  Value(Builder& builder, ValueId id) : builder_(&builder), id_(id) {}

  explicit operator bool() const { return builder_ != nullptr; }
  // Fails if absent, and so do all that follow.
  Builder& builder() const {
    if (builder_ == nullptr) fail_as_absent();
    return *builder_;
  }
  ValueId id() const { return static_cast<ValueId>(id_); }
  inline const Form& form() const;
  inline const Type& type() const;  // Pins its extents.
  DType dtype() const { return form().dtype; }
  const Extents& shape() const { return form().shape; }
  int64_t rank() const { return static_cast<int64_t>(shape().size()); }
  Extent size() const { return form().size(); }
  // A negative axis counts from the end.
  Extent dim(int64_t axis) const { return shape()[normal_axis(axis, rank())]; }

  // True if no run is needed for its elements: it is a constant, or derived.
  bool is_known() const;
  inline const Constant& constant() const;  // Empty unless it is one.
  inline const Node* producer() const;      // Valid until the next node is added.

 private:
  friend class Term;
  [[noreturn]] static void fail_as_absent();

  Builder* builder_ = nullptr;
  int64_t id_ = -1;  // With padding after it, GCC would pass each result through the stack.
};

using ValueList = SmallVector<Value>;

// Answers what lowering cannot know without running. Each question ends a segment.
class Oracle {
 public:
  virtual ~Oracle() = default;
  // As Formula holds them.
  virtual Extents elements_of(Value value) = 0;
  virtual std::vector<Value> call(Builder& builder, const HostFunction& function,
                                  std::span<const Value> operands) = 0;
};

// The one way to make a graph. It checks types, folds constants, merges duplicates, joins chains of
// views and of reshapes, and makes every empty result known. Nothing whose shape varies is folded.
class Builder {
 public:
  explicit Builder(Oracle* oracle = nullptr) : oracle_(oracle) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Value input(Form form);
  Value constant(Constant constant);
  // It is a constant if nothing about it varies. Values with equal `kind`, form and numbers are
  // taken to be equal.
  Value derive(Form form, Derived derived, uint64_t kind = 0);
  ValueList add(Op op, std::span<const Value> operands);
  // Adds a node of another graph. If its operands have the types that they had, so have its
  // results.
  ValueList copy(const Graph& from, const Node& node, std::span<const Value> operands);
  // Makes room for about as much as is in `graph`.
  void reserve_like(const Graph& graph);

  // The elements of a value that decides a shape or a branch. Unless it is known this ends a
  // segment. A few elements may vary like extents, and more are pinned.
  Extents elements(Value value);
  // The same, pinned.
  Tensor need(Value value);
  // Runs host code whose results' shapes depend on the data. This ends a segment, and only those
  // shapes become part of the key. `function` is kept for later runs: it must hold no Value.
  std::vector<Value> call(const HostFunction& function, std::span<const Value> operands);

  const Graph& graph() const { return graph_; }
  // The graph that computes `outputs`, with all inputs and no dead nodes. The builder is spent.
  Graph finish(std::span<const Value> outputs);

  // The source nodes that new nodes are credited to.
  Names names;
  // The values that lowering may still read. When a segment ends these are kept; any other that is
  // read later is computed again.
  std::function<std::vector<Value>()> live;
  // If set, it may give a value that stands in place of a constant, such as a weight that is
  // trained. No function that is lowered by itself would see that, so loops must then be unrolled.
  std::function<Value(const Constant&)> stand_in;

 private:
  using Results = SmallVector<ValueInfo, 1>;  // Only their forms and types are set.

  Value define(ValueInfo value);
  ValueList add_typed(Op&& op, std::span<const Value> operands, Results&& results);
  Value zeros(const Form& form);
  ValueList fold(Op& op, std::span<const Value> operands, const Results& results);
  ValueList add_node(Op&& op, std::span<const Value> operands, Results&& results);

  Oracle* oracle_;
  Graph graph_;
  KeyTable constants_, nodes_;
};

const Form& Value::form() const { return builder().graph().form(id()); }
const Type& Value::type() const { return builder().graph().type(id()); }
const Constant& Value::constant() const { return builder().graph().constant(id()); }
const Node* Value::producer() const { return builder().graph().producer(id()); }

}  // namespace rabbet
