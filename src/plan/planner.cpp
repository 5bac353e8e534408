#include "plan/planner.h"

#include "base/error.h"
#include "base/fork_mutex.h"
#include "base/watch.h"
#include "plan/phases.h"
#include "plan/precedent.h"

namespace rabbet {
namespace {

void check_support(const Graph& graph, const Stage& stage, const Target& target,
                   std::string_view backend) {
  if (stage.prologue || stage.epilogue || target.supports(graph, stage)) return;
  const Node& node = stage.anchor;
  std::string operands;
  for (const ValueId value : node.inputs) {
    operands += (operands.empty() ? "" : ", ") + text(graph.form(value));
  }
  refuse("{}the {} backend cannot run {} of {}, giving {}",
         node.names.empty() ? "" : fmt::format("node '{}': ", node.names[0]), backend,
         is_copy(stage) ? "a copy" : name_of(node.op), operands, text(graph.type(node.outputs[0])));
}

// The one class of a draft in which no stages could take turns.
constexpr int kAnySize = -1;

// Within one, the same bands are about as good. Two classes make an octave.
int size_class(const Plan& plan) {
  double bytes = 1;
  for (const Buffer& buffer : plan.buffers) bytes += static_cast<double>(buffer.size);
  return static_cast<int>(2 * std::log2(bytes));
}

ForkMutex& precedents_mutex() {
  static auto* const mutex = new ForkMutex;
  return *mutex;
}

}  // namespace

Draft make_draft(Graph graph, const Target& target, const PlanOptions& options) {
  for (Node& node : graph.nodes) {
    if (node.as<Again>()) node.op = Reshape{graph.extents(node.inputs[0])};
  }
  Sketch sketch{std::move(graph)};
  sketch.stages = group(sketch.graph, target, options.fuse);
  check_watch();
  place_values(sketch, target, options.alias);
  check_watch();
  if (options.alias) lower_peak(sketch);
  check_watch();
  if (options.fuse && options.alias) fold_copies(sketch, target);
  std::erase_if(sketch.stages, [](const Stage& stage) { return is_move(stage); });
  if (!options.replaced.empty()) delay_updates(sketch, options.replaced);
  for (const Stage& stage : sketch.stages) {
    check_watch();
    check_support(sketch.graph, stage, target, options.backend);
  }
  return {std::move(sketch), options.replaced};
}

Plan make_plan(const Draft& draft, const Valuation& valuation, const Target& target,
               const PlanOptions& options) {
  Plan plan = draft.at(valuation);
  std::shared_ptr<const Precedent> precedent;
  // Under a limit the route chooses kernels, so it must not depend on earlier shapes. Nor is there
  // room for spares.
  if (options.memory_limit > 0 || options.least_memory) plan.spares = nullptr;
  if (!plan.spares) return fit(std::move(plan), target, options, precedent);

  const int size = size_class(plan);
  if (const std::lock_guard lock(precedents_mutex()); !draft.precedents.empty()) {
    auto found = draft.precedents.find(kAnySize);
    if (found == draft.precedents.end()) found = draft.precedents.find(size);
    precedent = found != draft.precedents.end() ? found->second : std::make_shared<Precedent>();
  }
  const std::shared_ptr<const Precedent> before = precedent;
  plan = fit(std::move(plan), target, options, precedent);
  if (precedent != before) {
    const std::lock_guard lock(precedents_mutex());
    draft.precedents[precedent->legs.empty() ? kAnySize : size] = precedent;
  }
  return plan;
}

std::shared_ptr<const Plan> share(Plan plan) {
  const auto drop = [](Plan* dropped) {
    std::unique_ptr<Plan> used(dropped);
    if (const auto spares = std::move(used->spares)) spares->plan.put(std::move(used));
  };
  return {new Plan(std::move(plan)), drop};
}

void check_limit(const PlanOptions& options, int64_t least_bytes) {
  if (options.memory_limit == 0 || least_bytes <= options.memory_limit) return;
  fail(Error::Kind::limit,
       "the memory limit of {} bytes is too low: the least that would do is {} bytes",
       options.memory_limit, least_bytes);
}

}  // namespace rabbet
