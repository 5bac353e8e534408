// What a stage reads and writes in memory, and how it grows.
#pragma once

#include "plan/target.h"

namespace rabbet {

// The node that writes the stage's results.
template <class S>
auto& tail_of(S& stage) {
  return stage.epilogue ? *stage.epilogue : stage.anchor;
}

// Visits the prologue, the anchor and the epilogue, as far as there are any.
template <class Visit>
void for_each_node(const Stage& stage, Visit visit) {
  if (stage.prologue) visit(*stage.prologue);
  visit(stage.anchor);
  if (stage.epilogue) visit(*stage.epilogue);
}

// Visits each operand that is not virtual, with the node that reads it.
template <class S, class Visit>
void for_each_operand(S& stage, Visit visit) {
  if (stage.prologue) {
    for (auto& value : stage.prologue->inputs) visit(value, *stage.prologue);
  }
  for (size_t i = stage.prologue ? 1 : 0; i < stage.anchor.inputs.size(); ++i) {
    visit(stage.anchor.inputs[i], stage.anchor);
  }
  if (!stage.epilogue) return;
  for (auto& value : stage.epilogue->inputs) {
    if (value != stage.anchor.outputs[0]) visit(value, *stage.epilogue);
  }
}

// Visits those operands and then the results.
template <class Visit>
void for_each_value(const Stage& stage, Visit visit) {
  for_each_operand(stage, [&](ValueId value, const Node&) { visit(value); });
  for (const ValueId value : tail_of(stage).outputs) visit(value);
}

// A View, Reshape, Concat or Pad. Once values have places it does no work.
bool is_move(const Stage& stage);

ValueId add_value(Graph& graph, Form form);
Node copy_node(const Graph& graph, ValueId from, ValueId to, const Names& names);

// True if the stage has one shape of results and room for another Map of that shape.
bool can_extend(const Stage& stage);
// The stage with `map` after it. Those of its own results that are `dropped` become virtual.
Stage extended(Graph& graph, Stage stage, const Node& map, std::span<const ValueId> dropped = {});

bool satisfies(Layout layout, const Extents& shape, const Extents& strides);
// True if each index of `shape` has the same address in both.
template <class Sizes, class Where>
bool coincide(const Sizes& shape, const Where& a, const Where& b) {
  if (a.space != b.space || a.root != b.root || a.offset != b.offset) return false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

}  // namespace rabbet
