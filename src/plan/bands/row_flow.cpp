#include "plan/bands/row_flow.h"

#include <algorithm>

#include "plan/stage.h"

namespace rabbet {
namespace {

using Space = Place::Space;

// True if each row of the value lies within the same row of its root.
bool follows_rows(const Type& type, const Place& place, const RowFlow::Root& root) {
  const Shape& shape = type.shape;
  if (shape[0] != root.images || shape[1] != root.height || root.height < 2) return false;
  const auto element = static_cast<int64_t>(size_of(type.dtype));
  if (place.strides[1] * element * root.height * root.images != root.bytes) return false;
  if (shape[0] > 1 && place.strides[0] != place.strides[1] * root.height) return false;
  int64_t last = place.offset;
  for (size_t axis = 2; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && place.strides[axis] < 0) return false;
    last += (shape[axis] - 1) * place.strides[axis];
  }
  return last < place.strides[1];
}

}  // namespace

RowFlow::RowFlow(const Plan& plan, const Target& target)
    : links(plan.steps.size()),
      threads(target.threads()),
      cache(target.cache()),
      plan_(plan),
      target_(target),
      costs_(plan.steps.size()) {
  for (const Buffer& buffer : plan.buffers) {
    roots.push_back({buffer.size, buffer.first, buffer.last, 0, 0, true});
    links[buffer.first].live_bytes += buffer.size;
    links[buffer.last].dying_bytes += buffer.size;
  }
  roots.resize(roots.size() + plan.graph.outputs.size());
  for (int64_t step = 0; step < std::ssize(links); ++step) {
    if (step > 0)
      links[step].live_bytes += links[step - 1].live_bytes - links[step - 1].dying_bytes;
    link(step);
  }
}

void RowFlow::link(int64_t step) {
  const Graph& graph = plan_.graph;
  const Stage& stage = plan_.steps[step].stages[0];
  const Node& tail = tail_of(stage);
  const Shape& shape = graph.shape(tail.outputs[0]);
  StepLink& link = links[step];
  std::optional<RowUse> use;
  if (shape.size() >= 4 && count(shape) > 0) use = target_.row_use(graph, stage);
  if (use) {
    link.images = shape[0];
    link.height = shape[1];
    link.width = count(shape, 2, shape.size() - 1);
    link.granule = use->granule;
  }

  // Gives the value's root, or -1 for inputs and constants.
  const auto touch = [&](ValueId value, bool by_rows) -> int64_t {
    const Place& place = plan_.places[value];
    const Type& type = graph.type(value);
    if (place.space != Space::constant) link.moved_bytes += type.bytes();
    if (place.space == Space::output) return std::ssize(plan_.buffers) + place.root;
    if (place.space != Space::arena) return -1;
    Root& root = roots[place.root];
    root.rolls &= use && by_rows && type.shape.size() == shape.size() && type.shape[0] == shape[0];
    if (root.rolls && root.height == 0) {
      root.images = type.shape[0];
      root.height = type.shape[1];
    }
    root.rolls = root.rolls && follows_rows(type, place, root);
    return place.root;
  };
  for_each_operand(stage, [&](const ValueId& value, const Node& reader) {
    const bool pointwise = &reader == &tail && reader.as<Map>();
    const bool windowed = !pointwise && (&reader != &stage.anchor || &value == &reader.inputs[0]);
    if (const int64_t root = touch(value, pointwise || windowed); use && root >= 0) {
      link.reads.push_back({root, windowed ? *use : RowUse{}});
    }
  });
  for (const ValueId value : tail.outputs) {
    const int64_t root = touch(value, true);
    roots[root].rolls &= roots[root].last > step;
    if (use) link.writes.push_back(root);
  }
}

Cost RowFlow::cost(int64_t step, int64_t rows) const {
  for (const auto& [known_rows, cost] : costs_[step]) {
    if (known_rows == rows) return cost;
  }
  return costs_[step]
      .emplace_back(rows, target_.cost(plan_.graph, plan_.steps[step].stages[0], rows))
      .second;
}

}  // namespace rabbet
