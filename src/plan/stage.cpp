#include "plan/stage.h"

#include <algorithm>

#include "plan/planner.h"

namespace rabbet {
namespace {

void append(Graph& graph, Node& tail, const Node& map) {
  Program& program = std::get<Map>(tail.op).program;
  const auto position = [](const ValueIds& values, ValueId value) {
    return std::find(values.begin(), values.end(), value) - values.begin();
  };
  SmallVector<int32_t> arguments;
  for (const ValueId value : map.inputs) {
    if (const auto i = position(tail.outputs, value); i < std::ssize(tail.outputs)) {
      arguments.push_back(program.results[i]);
      continue;
    }
    const auto i = position(tail.inputs, value);
    if (i == std::ssize(tail.inputs)) tail.inputs.push_back(value);
    arguments.push_back(program.input(static_cast<int32_t>(i), graph.dtype(value)));
  }
  for (const int32_t result : program.splice(map.as<Map>()->program, arguments)) {
    program.results.push_back(result);
  }
  tail.outputs.append(map.outputs.begin(), map.outputs.end());
  merge(tail.names, map.names);
}

}  // namespace

bool is_move(const Stage& stage) { return is_move(stage.anchor); }

ValueId add_value(Graph& graph, Form form) {
  graph.values.push_back(value_of_form(std::move(form)));
  return static_cast<ValueId>(graph.values.size() - 1);
}

Node copy_node(const Graph& graph, ValueId from, ValueId to, const Names& names) {
  Program program;
  program.results.push_back(program.input(0, graph.dtype(from)));
  return {Map{std::move(program)}, {from}, {to}, names};
}

bool can_extend(const Stage& stage) {
  // Each Map that joins copies the stage, so a tail must not grow without end.
  constexpr size_t kMostValues = 12, kMostInstructions = 128;
  const Node& tail = tail_of(stage);
  if (const Map* map = tail.as<Map>()) {
    return tail.inputs.size() + tail.outputs.size() < kMostValues &&
           map->program.code.size() < kMostInstructions;
  }
  return tail.outputs.size() == 1 && !is_move(stage) && !tail.as<HostCall>();
}

Stage extended(Graph& graph, Stage stage, const Node& map, std::span<const ValueId> dropped) {
  if (!tail_of(stage).as<Map>()) {
    if (!dropped.empty()) {
      stage.epilogue = map;
      return stage;
    }
    const ValueId raw = stage.anchor.outputs[0];
    stage.anchor.outputs[0] = add_value(graph, graph.form(raw));
    stage.epilogue = copy_node(graph, stage.anchor.outputs[0], raw, {});
  }
  Node& tail = tail_of(stage);
  append(graph, tail, map);
  SmallVector<int32_t>& results = std::get<Map>(tail.op).program.results;
  for (const ValueId value : dropped) {
    auto* const output = std::find(tail.outputs.begin(), tail.outputs.end(), value);
    results.erase(results.begin() + (output - tail.outputs.begin()));
    tail.outputs.erase(output);
  }
  return stage;
}

bool satisfies(Layout layout, const Extents& shape, const Extents& strides) {
  if (layout == Layout::any || shape.empty()) return true;
  if (shape.back() != 1 && !always_equal(strides.back(), 1)) return false;
  if (layout == Layout::rows) return true;
  Extent expected = shape.back();
  bool pitch_is_free = layout == Layout::pitched;
  for (size_t axis = shape.size() - 1; axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (pitch_is_free ? strides[axis] < expected : !always_equal(strides[axis], expected))
      return false;
    pitch_is_free = false;
    expected = strides[axis] * shape[axis];
  }
  return true;
}

bool is_copy(const Stage& stage) {
  const Map* map = stage.anchor.as<Map>();
  return map && !stage.prologue && !stage.epilogue &&
         std::all_of(map->program.code.begin(), map->program.code.end(),
                     [](const Instruction& step) { return step.opcode == Opcode::input; });
}

std::string_view kind_of(const Step& step) {
  if (step.stages.size() > 1) return "bands";
  return is_copy(step.stages[0]) ? "copy" : name_of(step.stages[0].anchor.op);
}

Names names_of(const Step& step) {
  Names names;
  for (const Stage& stage : step.stages) {
    for_each_node(stage, [&](const Node& node) { merge(names, node.names); });
  }
  return names;
}

}  // namespace rabbet
