#include "report/summary.h"

#include <algorithm>
#include <set>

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

// The pieces on one backend take turns in its arena; values that cross between pieces lie above,
// and above those what host code works in.
Summary summarize(Path path, const Compiler& compiler, const HostUse& host) {
  Summary summary;
  std::vector<int64_t> arenas(compiler.engines().size());
  std::vector<int64_t> scratches(arenas.size());
  std::set<std::shared_ptr<const Weight>> weights = host.weights;
  std::vector<std::pair<std::string, Buffer>> crossing;
  std::vector<Buffer> working;
  if (compiler.state_bytes() > 0) crossing.emplace_back("host", Buffer{compiler.state_bytes()});
  auto call = host.calls.begin();
  const auto now = [&] { return static_cast<int64_t>(summary.steps.size()); };

  for (const auto& segment : path) {
    const size_t results = segment->end == Segment::End::results ? segment->operands.size() : 0;
    for (size_t i = results; i < segment->types.size(); ++i) {
      const auto home = segment->resident.find(segment->first_slot + static_cast<Slot>(i));
      crossing.emplace_back(
          home == segment->resident.end() ? "host"
                                          : compiler.engines()[home->second].backend->name(),
          Buffer{.size = round_up(segment->types[i].bytes(), kAlignment), .first = now()});
    }
    for (const Piece& piece : segment->pieces) {
      const Plan& plan = *piece.plan;
      const Description description = piece.executable->describe();
      const std::string backend = compiler.engines()[piece.backend].backend->name();
      weights.insert(description.weights.begin(), description.weights.end());
      arenas[piece.backend] = std::max(arenas[piece.backend], plan.arena_bytes);
      scratches[piece.backend] = std::max(scratches[piece.backend], description.scratch_bytes);
      summary.unshared_bytes += unshared_bytes(plan);
      summary.launches += description.launches;
      for (const Buffer& buffer : plan.buffers) {
        summary.buffers.emplace_back(
            backend, Buffer{buffer.size, buffer.first + now(), buffer.last + now(), buffer.offset});
      }
      for (size_t i = 0; i < plan.steps.size(); ++i) {
        const bool plain = i < description.plain.size() && description.plain[i];
        summary.steps.push_back(summarize(plan, plan.steps[i], backend, plain));
        summary.steps.back().reason = piece.reason;
      }
    }
    if (segment->end == Segment::End::call) {
      const auto [results, work] = call != host.calls.end() ? *call++ : HostUse::Call{};
      if (results > 0) crossing.emplace_back("host", Buffer{results, now()});
      if (work > 0) working.push_back({work, now(), now()});
      summary.steps.push_back({"host", "reference", segment->names, true});
      summary.steps.back().reason = kHostCode;
    }
  }

  for (const auto& weight : weights) summary.weight_bytes += weight->bytes;
  for (const int64_t bytes : arenas) summary.arena_bytes += bytes;
  for (const int64_t bytes : scratches) summary.scratch_bytes += bytes;
  for (const auto& [backend, buffer] : crossing) {
    summary.buffers.emplace_back(
        backend,
        Buffer{buffer.size, buffer.first, std::max(buffer.first, now() - 1), summary.arena_bytes});
    summary.arena_bytes += buffer.size;
    summary.crossing_bytes += buffer.size;
    summary.unshared_bytes += buffer.size;
  }
  const int64_t top = summary.arena_bytes;
  for (const Buffer& buffer : working) {
    summary.buffers.emplace_back("host", Buffer{buffer.size, buffer.first, buffer.last, top});
    summary.arena_bytes = std::max(summary.arena_bytes, top + buffer.size);
    summary.unshared_bytes += buffer.size;
  }
  std::vector<Buffer> all;
  all.reserve(summary.buffers.size());
  for (const auto& [backend, buffer] : summary.buffers) all.push_back(buffer);
  summary.lower_bound_bytes = lower_bound(all);
  return summary;
}

}  // namespace rabbet
