// Loops that the host runs. The body is a function of its own, so it is planned once for all turns.
#pragma once

#include "ir/value_ops.h"
#include "ops/turns.h"

namespace rabbet {

// In turns. Unrolled ones share one plan with their surroundings, but each makes that plan larger.
constexpr int64_t kShortLoop = 8;
// Short loops inside each other multiply, so from some size of the graph on none is unrolled.
bool may_unroll();

// What a loop is given, and what its body is given in one turn.
struct LoopOperands {
  Value turns;  // An int64 scalar: the most turns, if there is a limit; for the body, those so far.
  Value go;     // Whether to take the first turn, if a condition can end the loop.
  std::vector<Value> carried;
  std::vector<Value> scanned;  // The body gets one layer of each, along the first axis.
  std::vector<Value> fixed;    // Constants among these are constants in the body.
  std::vector<Value> windows;  // Only the body has these.
};

// What one turn gives, and what the loop does.
struct LoopResults {
  Value go;  // Of a turn: whether to take another. It may be absent.
  std::vector<Value> carried;
  // For each stacked output, its layers along the first axes of these. The loop gives one tensor
  // for each run of layers of one type.
  std::vector<std::vector<Value>> stacks;
};

struct LoopBody {
  uint64_t key;  // Bodies with equal keys share their plans, so they must do the same.
  // It is kept for later runs: it must hold no Value.
  std::function<LoopResults(Builder&, const LoopOperands&)> lower;
  size_t stacks = 0;

  // Slices of fixed operands, which the host takes before each turn; `bounds` gives the first
  // element and the extent of each. `lower` gets the `unread` operands as absent, so that its plans
  // depend on the slices' extents and not on those of what they are cut from.
  std::vector<LoopWindow> windows;
  std::function<std::vector<Value>(Builder&, const LoopOperands&)> bounds;
  std::vector<size_t> unread;
};

// Ends a segment. The operands are never written.
LoopResults loop_on_host(Builder& builder, LoopBody body, const LoopOperands& operands);

// Joins neighbours whose layers have one type.
std::vector<Value> fewest_stacks(std::span<const Value> stacks);

// Lowers into a graph that is thrown away. It stops quietly if that fails or needs data.
void lower_aside(const std::function<void(Builder& aside)>& lower);
// The same constant, or else an input of the same type.
Value stand_in(Builder& aside, Value x);
std::vector<Value> stand_ins(Builder& aside, std::vector<Value> values);

}  // namespace rabbet
