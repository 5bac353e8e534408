// Outputs that take the places of inputs, such as a cache of keys or a weight that is trained.
#include "plan/updates.h"

#include <set>

#include "ir/scatter.h"
#include "plan/phases.h"

namespace rabbet {
namespace {

// True if the value is all of one of the `tensors`, in its order.
bool is_all_of(const Plan& plan, ValueId value, Place::Space space, const ValueIds& tensors) {
  const Place& place = plan.places[value];
  const Type& type = plan.graph.type(value);
  return place.space == space && place.offset == 0 && is_dense(type.shape, place.strides) &&
         type.size() == plan.graph.type(tensors[place.root]).size();
}

// True if the stage's last Map writes all of the output and each of the input's so many `reads`,
// from this stage on, is its own of the element that it then writes.
bool replaces_as_it_reads(const Plan& plan, const Stage& stage, ValueId result, int64_t input,
                          int64_t reads) {
  const Graph& graph = plan.graph;
  const Place& place = plan.places[result];
  const Place same{Place::Space::input, input, place.offset, place.strides};
  const Node& tail = tail_of(stage);
  for (const ValueId operand : tail.inputs) {
    reads -= tail.as<Map>() && graph.type(operand) == graph.type(result) &&
             coincide(graph.shape(result), plan.places[operand], same);
  }
  return reads == 0 && graph.type(result).size() == graph.type(graph.outputs[place.root]).size();
}

}  // namespace

void delay_updates(Sketch& sketch, const Dims& replaced) {
  using Space = Place::Space;
  Dims reads(sketch.graph.inputs.size());
  const auto count_reads = [&](const Stage& stage, int64_t each) {
    for_each_operand(stage, [&](ValueId value, const Node&) {
      if (sketch.places[value].space == Space::input) reads[sketch.places[value].root] += each;
    });
  };
  for (const Stage& stage : sketch.stages) count_reads(stage, 1);

  std::set<std::pair<Space, int64_t>> unwritten;  // The roots of the stages that wait.
  const auto must_wait = [&](const Stage& stage) {
    bool waits = false;
    for_each_operand(stage, [&](ValueId value, const Node&) {
      waits |= unwritten.contains({sketch.places[value].space, sketch.places[value].root});
    });
    count_reads(stage, -1);
    for (const ValueId value : tail_of(stage).outputs) {
      const Spot& place = sketch.places[value];
      waits |= place.space == Space::output && replaced[place.root] >= 0 &&
               reads[replaced[place.root]] > 0;
    }
    if (!waits) return false;
    count_reads(stage, 1);
    for (const ValueId value : tail_of(stage).outputs)
      unwritten.emplace(sketch.places[value].space, sketch.places[value].root);
    return true;
  };
  Stages done, waiting;
  for (Stage& next : sketch.stages) {
    waiting.push_back(std::move(next));
    // The second turn takes those that the new stage has freed.
    for (int turn = 0; turn < 2; ++turn) {
      unwritten.clear();
      for (Stage& stage : std::exchange(waiting, {}))
        (must_wait(stage) ? waiting : done).push_back(std::move(stage));
    }
  }
  std::ranges::move(waiting, std::back_inserter(done));
  sketch.stages = std::move(done);
}

size_t first_replacement(const Plan& plan) {
  const auto replaces = [&](int64_t step) {
    return std::ranges::any_of(plan.steps[step].stages, [&](const Stage& stage) {
      return std::ranges::any_of(tail_of(stage).outputs, [&](ValueId value) {
        const Place& place = plan.places[value];
        return place.space == Place::Space::output && plan.replaced[place.root] >= 0;
      });
    });
  };
  for (int64_t s = 0; s < std::ssize(plan.steps) && !plan.replaced.empty(); ++s) {
    if (replaces(s) || std::ranges::any_of(plan.steps[s].guests, replaces)) return s;
  }
  return plan.steps.size();
}

std::vector<int64_t> updated_inputs(const Plan& plan, bool combined) {
  const Graph& graph = plan.graph;
  std::vector<int64_t> sources(graph.outputs.size(), -1);
  const auto may_update = [](const Step& step) {
    const Node& node = step.stages[0].anchor;
    return scatter_kind(node.op) || node.as<CacheStep>();
  };
  if (plan.replaced.empty() && std::ranges::none_of(plan.steps, may_update)) return sources;
  std::vector<int64_t> later_reads(graph.inputs.size());
  for (size_t s = plan.steps.size(); s-- > 0;) {
    for (const Stage& stage : plan.steps[s].stages) {
      for_each_operand(stage, [&](ValueId value, const Node&) {
        const Place& place = plan.places[value];
        if (place.space == Place::Space::input) ++later_reads[place.root];
      });
    }
    const Stage& stage = plan.steps[s].stages[0];
    bool is_meant = false;
    for (const ValueId result : tail_of(stage).outputs) {
      const Place& place = plan.places[result];
      if (place.space != Place::Space::output || plan.replaced.empty()) continue;
      const int64_t input = plan.replaced[place.root];
      is_meant = input >= 0;
      if (is_meant && plan.steps[s].stages.size() == 1 &&
          replaces_as_it_reads(plan, stage, result, input, later_reads[input]))
        sources[place.root] = input;
    }
    if (stage.prologue || stage.epilogue) continue;
    const auto pair = [&](size_t operand, size_t position) {
      const ValueId data = stage.anchor.inputs[operand], result = stage.anchor.outputs[position];
      if (is_all_of(plan, data, Place::Space::input, graph.inputs) &&
          is_all_of(plan, result, Place::Space::output, graph.outputs) &&
          later_reads[plan.places[data].root] == 1)
        sources[plan.places[result].root] = plan.places[data].root;
    };
    const std::optional<Scatter::Kind> kind = scatter_kind(stage.anchor.op);
    if (kind && (combined || is_meant || kind == Scatter::Kind::replace)) pair(0, 0);
    if (stage.anchor.as<CacheStep>()) {
      pair(CacheStep::kKeys, 1);
      pair(CacheStep::kValues, 2);
    }
  }
  return sources;
}

}  // namespace rabbet
