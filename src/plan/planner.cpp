#include "plan/planner.h"

#include "base/error.h"
#include "base/watch.h"
#include "plan/phases.h"

namespace rabbet {
namespace {

void check_support(const Graph& graph, const Stage& stage, const Target& target,
                   std::string_view backend) {
  if (stage.prologue || stage.epilogue || target.supports(graph, stage)) return;
  const Node& node = stage.anchor;
  std::string operands;
  for (const ValueId value : node.inputs) {
    operands += (operands.empty() ? "" : ", ") + text(graph.type(value));
  }
  refuse("{}the {} backend cannot run {} of {}, giving {}",
         node.names.empty() ? "" : fmt::format("node '{}': ", node.names[0]), backend,
         is_copy(stage) ? "a copy" : name_of(node.op), operands, text(graph.type(node.outputs[0])));
}

}  // namespace

Plan make_plan(Graph graph, const Target& target, const PlanOptions& options) {
  Plan plan{std::move(graph)};
  Stages stages = group(plan.graph, target, options.fuse);
  check_watch();
  place_values(plan, stages, target, options.alias);
  check_watch();
  if (options.alias) lower_peak(plan, stages);
  check_watch();
  if (options.fuse && options.alias) fold_copies(plan, stages, target);
  plan.steps.reserve(stages.size());
  for (Stage& stage : stages) {
    check_watch();
    if (is_move(stage)) continue;
    check_support(plan.graph, stage, target, options.backend);
    plan.steps.emplace_back().stages.push_back(std::move(stage));
  }
  set_lifetimes(plan);
  return fit(std::move(plan), target, options);
}

void check_limit(const PlanOptions& options, int64_t least_bytes) {
  if (options.memory_limit == 0 || least_bytes <= options.memory_limit) return;
  fail(Error::Kind::limit,
       "the memory limit of {} bytes is too low: the least that would do is {} bytes",
       options.memory_limit, least_bytes);
}

}  // namespace rabbet
