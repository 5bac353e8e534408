// Reads a graph as formulas, for matching patterns before Maps are fused.
#pragma once

#include "passes/rewriter.h"

namespace rabbet {

// A value, a literal inside a Map, or nothing. Asking nothing a question gives nothing, or false.
class Expr {
 public:
  Expr() = default;
  Expr(const Graph& graph, ValueId id) : graph_(&graph), id_(id) {}
  Expr(const Graph& graph, const Node& node) : Expr(graph, node.outputs[0]) {}

  explicit operator bool() const { return graph_ != nullptr || literal_.has_value(); }
  bool operator==(const Expr&) const = default;
  bool is_value() const { return graph_ != nullptr; }
  bool is_constant() const { return literal_ || (graph_ && graph_->constant(id_)); }
  // These three need a value.
  ValueId id() const { return id_; }
  const Extents& shape() const { return graph_->extents(id_); }
  DType dtype() const { return graph_->dtype(id_); }

  const Node* node() const { return graph_ ? graph_->producer(id_) : nullptr; }
  template <class T>
  const T* as() const {
    return node() ? node()->as<T>() : nullptr;
  }
  // Whether it is a Map of just this operation.
  bool is(Opcode opcode) const;
  // An argument of that operation, or an operand of another primitive.
  Expr operator[](size_t i) const;
  // Of a literal, or of a constant with one element.
  std::optional<double> number() const;
  // As an operand in the new graph.
  Term term(Rewriter& rewriter) const { return literal_ ? Term(*literal_) : Term(rewriter[id_]); }

 private:
  const Instruction* operation() const;

  const Graph* graph_ = nullptr;
  ValueId id_ = -1;
  std::optional<double> literal_;
};

// For x + k and k + x with `Opcode::add`, and so on: x and the number k.
struct WithNumber {
  Expr x;
  double number = 0;
};
WithNumber with_number(Expr expr, Opcode commutative);
// x and k such that `expr` is x * k, through any products and quotients with numbers.
WithNumber unscaled(Expr expr);
// p for where(isnan(p), 0, p), which is how exporters give a wholly masked row no weight.
Expr unguarded(Expr y);

}  // namespace rabbet
