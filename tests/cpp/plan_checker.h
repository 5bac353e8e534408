// Judges plans. The checker uses nothing of the planner's but the definition of a plan.
#pragma once

#include "plan/planner.h"

namespace rabbet {

// For a graph in which nothing varies.
inline Plan make_plan(Graph graph, const Target& target, const PlanOptions& options = {}) {
  return make_plan(make_draft(std::move(graph), target, options), {}, target, options);
}

// Follows every element of `graph` through the plan's memory by name, and throws at the first one
// that is not where a step looks for it. Computes nothing, so it is quick on real models.
void check_plan(const Graph& graph, const Plan& plan);

// Runs the plan on the plain evaluator, over memory that starts out poisoned.
std::vector<Tensor> run_plan(const Plan& plan, std::span<const Tensor> inputs);

}  // namespace rabbet
