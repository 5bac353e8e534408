// An element-wise result takes the place of an operand that dies with it.
#include <algorithm>

#include "plan/phases.h"

namespace rabbet {
namespace {

using Space = Place::Space;

// True if the value takes each element of its root once, in whatever order.
bool fills_root(const Plan& plan, ValueId value) {
  const Place& place = plan.places[value];
  const Type& type = plan.graph.type(value);
  if (place.space == Space::output) {
    return type.size() == plan.graph.type(plan.graph.outputs[place.root]).size();
  }
  if (place.space != Space::arena || place.offset != 0) return false;
  int64_t extent = 1;
  for (size_t axis = 0; axis < type.shape.size(); ++axis) {
    if (type.shape[axis] > 1 && place.strides[axis] <= 0) return false;
    extent += (type.shape[axis] - 1) * place.strides[axis];
  }
  return extent == type.size() && type.bytes() == plan.buffers[place.root].size;
}

// True if the tail may write `result` over `operand`: nothing else in the stage reads that buffer,
// and nothing after the stage.
bool can_overwrite(const Plan& plan, int64_t step, ValueId operand, ValueId result) {
  const Graph& graph = plan.graph;
  const Place &from = plan.places[operand], &to = plan.places[result];
  // Such an output still holds its input.
  if (to.space == Space::output && !plan.replaced.empty() && plan.replaced[to.root] >= 0)
    return false;
  if (from.space != Space::arena || plan.buffers[from.root].last != step ||
      graph.shape(operand) != graph.shape(result) ||
      size_of(graph.dtype(operand)) != size_of(graph.dtype(result)) ||
      !coincide(graph.shape(result), from, {from.space, from.root, to.offset, to.strides}) ||
      !fills_root(plan, operand) || !fills_root(plan, result)) {
    return false;
  }
  const Stage& stage = plan.steps[step].stages[0];
  bool alone = true;
  for_each_operand(stage, [&](ValueId value, const Node& reader) {
    const Place& place = plan.places[value];
    if (place.space != Space::arena || place.root != from.root) return;
    alone &= value == operand && &reader == &tail_of(stage);
  });
  return alone;
}

// Pairs each result with at most one operand.
void for_each_overwrite(const Plan& plan, int64_t step, auto visit) {
  const Node& tail = tail_of(plan.steps[step].stages[0]);
  if (plan.steps[step].stages.size() > 1 || !tail.as<Map>()) return;
  ValueIds taken;
  for (const ValueId result : tail.outputs) {
    for (const ValueId operand : tail.inputs) {
      if (can_overwrite(plan, step, operand, result) &&
          std::find(taken.begin(), taken.end(), operand) == taken.end()) {
        taken.push_back(operand);
        visit(operand, result);
        break;
      }
    }
  }
}

}  // namespace

int64_t overwritten_bytes(const Plan& plan, int64_t step) {
  int64_t bytes = 0;
  for_each_overwrite(plan, step, [&](ValueId operand, ValueId result) {
    if (plan.places[result].space == Space::arena) bytes += plan.graph.type(operand).bytes();
  });
  return bytes;
}

void overwrite_operands(Plan& plan) {
  // Backward, so that a result's root is final before an operand's joins it.
  std::vector<Place> homes(plan.buffers.size());
  const auto home_of = [&](const Place& place) {
    const bool moves = place.space == Space::arena && homes[place.root].space != Space::none;
    return moves ? homes[place.root] : Place{place.space, place.root};
  };
  for (int64_t step = std::ssize(plan.steps); step-- > 0;) {
    for_each_overwrite(plan, step, [&](ValueId operand, ValueId result) {
      homes[plan.places[operand].root] = home_of(plan.places[result]);
    });
  }
  for (Place& place : plan.places) {
    const Place home = home_of(place);
    place.space = home.space;
    place.root = home.root;
  }
}

}  // namespace rabbet
