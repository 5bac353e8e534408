#pragma once

#include <unordered_map>

#include "ir/graph.h"

namespace rabbet {

class Builder;

// A cheap handle on a value of a graph under construction. A default one stands for "absent".
class Value {
 public:
  Value() = default;
  Value(Builder& builder, ValueId id) : builder_(&builder), id_(id) {}

  explicit operator bool() const { return builder_ != nullptr; }
  Builder& builder() const;  // Fails if absent, and so do all that follow.
  ValueId id() const { return id_; }
  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int64_t rank() const { return static_cast<int64_t>(shape().size()); }
  int64_t size() const { return type().size(); }
  // A negative axis counts from the end.
  int64_t dim(int64_t axis) const { return shape()[normal_axis(axis, rank())]; }
  const Constant& constant() const;  // Empty unless it is one.
  const Node* producer() const;      // Valid until the next node is added.

 private:
  Builder* builder_ = nullptr;
  ValueId id_ = -1;
};

// Answers what lowering cannot know without running. Each question ends a segment.
class Oracle {
 public:
  virtual ~Oracle() = default;
  virtual Tensor value_of(Value value) = 0;
  virtual std::vector<Value> call(Builder& builder, const HostFunction& function,
                                  std::span<const Value> operands) = 0;
};

// The one way to make a graph. It checks types, folds constants, merges duplicates, joins chains of
// views and of reshapes, and turns every empty result into a constant.
class Builder {
 public:
  explicit Builder(Oracle* oracle = nullptr) : oracle_(oracle) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Value input(Type type);
  Value constant(Constant constant);
  std::vector<Value> add(Op op, std::span<const Value> operands);

  // The elements of a value that decides a shape or a branch. Unless it is a constant this ends a
  // segment, and the elements become part of the key of every later plan.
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

 private:
  Value define(ValueInfo info);

  Oracle* oracle_;
  Graph graph_;
  std::unordered_map<uint64_t, ValueId> constants_;
  std::unordered_map<uint64_t, int32_t> nodes_;
};

}  // namespace rabbet
