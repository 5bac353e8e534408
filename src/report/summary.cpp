#include "report/summary.h"

#include "plan/flops.h"
#include "plan/stage.h"

namespace rabbet {
namespace {

void add_work(StepSummary& summary, const Plan& plan, const Node& node) {
  summary.flops += flops_of(plan.graph, node);
  for (const auto* ids : {&node.inputs, &node.outputs}) {
    for (const ValueId id : *ids) {
      const Place::Space space = plan.places[id].space;
      if (space == Place::Space::none || space == Place::Space::band) continue;
      // Gather reads only the rows that it gives.
      const bool table = node.as<Gather>() && &id == node.inputs.data();
      summary.bytes += plan.graph.type(table ? node.outputs[0] : id).bytes();
    }
  }
}

StepSummary summarize(const Plan& plan, const Step& step, const std::string& backend, bool plain) {
  StepSummary summary{std::string(kind_of(step)), backend, names_of(step), plain};
  for (const Stage& stage : step.stages) {
    for_each_node(stage, [&](const Node& node) { add_work(summary, plan, node); });
  }
  return summary;
}

}  // namespace

Summary summarize(Path path, const Compiler& compiler, const HostUse& host) {
  Summary summary{footprint_of(path, compiler, host)};
  for (const auto& segment : path) {
    for (const Piece& piece : segment->pieces) {
      const Plan& plan = *piece.plan;
      const Description description = piece.executable->describe();
      const std::string backend = compiler.backends()[piece.backend]->name();
      summary.launches += description.launches;
      const int64_t first = std::ssize(summary.steps);
      for (size_t i = 0; i < plan.steps.size(); ++i) {
        // The plain evaluator only hands host code its operands.
        const bool is_host_code = plan.steps[i].stages[0].anchor.as<HostCall>() != nullptr;
        const bool plain = !is_host_code && i < description.plain.size() && description.plain[i];
        summary.steps.push_back(summarize(plan, plan.steps[i], backend, plain));
        summary.steps.back().reason = is_host_code ? kHostCode : piece.reason;
      }
      for (int64_t i = 0; i < std::ssize(plan.steps); ++i) {
        for (const int64_t guest : plan.steps[i].guests)
          summary.steps[first + guest].beside = first + i;
      }
    }
    if (segment->outline->end == Outline::End::call) {
      summary.steps.push_back({"host", "host", segment->outline->names});
      summary.steps.back().reason = kHostCode;
    }
  }
  std::vector<Buffer> buffers;
  buffers.reserve(summary.memory.buffers.size());
  for (const auto& [backend, buffer] : summary.memory.buffers) {
    buffers.push_back(buffer);
    summary.unshared_bytes += buffer.size;
  }
  summary.lower_bound_bytes = lower_bound(buffers);
  return summary;
}

}  // namespace rabbet
