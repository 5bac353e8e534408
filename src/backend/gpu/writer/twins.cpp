#include "backend/gpu/writer/twins.h"

#include <algorithm>
#include <unordered_map>

#include "plan/planner.h"
#include "plan/stage.h"

namespace rabbet::gpu {
namespace {

// Virtual ones too, and each as often as it is named.
std::vector<ValueId> named_values(const Step& step) {
  constexpr size_t kUsual = 16;
  std::vector<ValueId> values;
  values.reserve(kUsual);
  for_each_node(step.stages[0], [&](const Node& node) {
    values.insert(values.end(), node.inputs.begin(), node.inputs.end());
    values.insert(values.end(), node.outputs.begin(), node.outputs.end());
  });
  return values;
}

// Covers all that a Writer tells its skeleton.
uint64_t likeness(const Plan& plan, const Step& step, std::span<const int64_t> updated) {
  uint64_t key = step.stages[0].prologue.has_value();
  for_each_node(step.stages[0],
                [&](const Node& node) { key = mix(mix(key, hash(node.op)), node.inputs.size()); });
  const std::vector<ValueId> values = named_values(step);
  for (const ValueId value : values) {
    const Place& place = plan.places[value];
    const auto& [dtype, shape] = plan.graph.type(value);
    const int64_t traits[] = {std::ranges::find(values, value) - values.begin(),
                              static_cast<int64_t>(dtype),
                              static_cast<int64_t>(place.space),
                              bool(plan.graph.constant(value)),
                              place.space == Place::Space::output && updated[place.root] >= 0,
                              first_element(plan, value) % kVectorBytes};
    key = mix(mix(mix(key, traits), shape), std::span(place.strides));
  }
  return key;
}

}  // namespace

std::vector<size_t> first_twins(const Plan& plan) {
  const auto updated = updated_inputs(plan);
  std::unordered_map<uint64_t, size_t> firsts;
  std::vector<size_t> twins;
  twins.reserve(plan.steps.size());
  for (const Step& step : plan.steps) {
    twins.push_back(firsts.try_emplace(likeness(plan, step, updated), twins.size()).first->second);
  }
  return twins;
}

void adapt_to_twin(std::span<Parameter> parameters, const Plan& plan, size_t from, size_t twin,
                   DType halves) {
  const std::vector<ValueId> theirs = named_values(plan.steps[from]);
  const std::vector<ValueId> own = named_values(plan.steps[twin]);
  for (size_t i = 0; i < parameters.size(); ++i) {
    Parameter& parameter = parameters[i];
    if (parameter.kind == Parameter::Kind::status)
      parameters[i + 1].number = static_cast<int32_t>(twin + 1);
    if (parameter.value < 0) continue;
    parameter.value = own[std::ranges::find(theirs, parameter.value) - theirs.begin()];
    const int64_t first = first_element(plan, parameter.value);
    if (parameter.kind == Parameter::Kind::tensor && parameter.boxes) {
      parameter.boxes->offset = 2 * first;
    } else if (parameter.kind == Parameter::Kind::tensor) {
      parameters[i + 1].number = as_index(first);
    } else if (parameter.packing.spans) {
      parameter.packing.spans = span_layout(plan.graph, plan.steps[twin].stages[0].anchor, halves);
    }
  }
}

}  // namespace rabbet::gpu
