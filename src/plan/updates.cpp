// Outputs that are inputs with some rows replaced, such as a cache of keys.
#include "ir/scatter.h"
#include "plan/planner.h"
#include "plan/stage.h"

namespace rabbet {
namespace {

// True if the value is all of one of the `tensors`, in its order.
bool is_all_of(const Plan& plan, ValueId value, Place::Space space, const ValueIds& tensors) {
  const Place& place = plan.places[value];
  const Type& type = plan.graph.type(value);
  return place.space == space && place.offset == 0 && is_dense(type.shape, place.strides) &&
         type.size() == plan.graph.type(tensors[place.root]).size();
}

}  // namespace

std::vector<int64_t> updated_inputs(const Plan& plan, bool combined) {
  const Graph& graph = plan.graph;
  std::vector<int64_t> sources(graph.outputs.size(), -1);
  const auto may_update = [](const Step& step) {
    const Node& node = step.stages[0].anchor;
    return scatter_kind(node.op) || node.as<CacheStep>();
  };
  if (std::ranges::none_of(plan.steps, may_update)) return sources;
  std::vector<int64_t> later_reads(graph.inputs.size());
  for (size_t s = plan.steps.size(); s-- > 0;) {
    for (const Stage& stage : plan.steps[s].stages) {
      for_each_operand(stage, [&](ValueId value, const Node&) {
        const Place& place = plan.places[value];
        if (place.space == Place::Space::input) ++later_reads[place.root];
      });
    }
    const Stage& stage = plan.steps[s].stages[0];
    if (stage.prologue || stage.epilogue) continue;
    const auto pair = [&](size_t operand, size_t position) {
      const ValueId data = stage.anchor.inputs[operand], result = stage.anchor.outputs[position];
      if (is_all_of(plan, data, Place::Space::input, graph.inputs) &&
          is_all_of(plan, result, Place::Space::output, graph.outputs) &&
          later_reads[plan.places[data].root] == 1)
        sources[plan.places[result].root] = plan.places[data].root;
    };
    const std::optional<Scatter::Kind> kind = scatter_kind(stage.anchor.op);
    if (kind && (combined || kind == Scatter::Kind::replace)) pair(0, 0);
    if (stage.anchor.as<CacheStep>()) {
      pair(CacheStep::kKeys, 1);
      pair(CacheStep::kValues, 2);
    }
  }
  return sources;
}

}  // namespace rabbet
