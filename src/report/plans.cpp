#include "report/plans.h"

#include <chrono>

#include "base/error.h"
#include "base/json.h"
#include "base/scope_exit.h"
#include "report/picture.h"
#include "report/summary.h"

namespace rabbet {
namespace {

Json step_json(const StepSummary& step) {
  Json nodes = Json::array();
  for (const std::string_view name : step.nodes) nodes.push(name);
  Json json = Json::object(
      {{"kind", step.kind}, {"backend", step.backend}, {"nodes", nodes}, {"plain", step.plain}});
  if (!step.reason.empty()) json.add("reason", step.reason);
  if (step.beside >= 0) json.add("beside", step.beside);
  return json;
}

Json buffer_json(const std::string& backend, const Buffer& buffer) {
  return Json::object({{"backend", backend},
                       {"offset", buffer.offset},
                       {"size", buffer.size},
                       {"first", buffer.first},
                       {"last", buffer.last}});
}

}  // namespace

std::string plan_report(const Frame& frame, const Compiler& compiler, int64_t more_weights) {
  const Summary summary = summarize(frame.path(), compiler, frame.host_use());
  Json steps = Json::array(), buffers = Json::array();
  for (const StepSummary& step : summary.steps) steps.push(step_json(step));
  for (const auto& [backend, buffer] : summary.memory.buffers)
    buffers.push(buffer_json(backend, buffer));
  return Json::object({{"weight_bytes", summary.memory.weight_bytes + more_weights},
                       {"arena_bytes", summary.memory.arena_bytes},
                       {"scratch_bytes", summary.memory.scratch_bytes},
                       {"lower_bound_bytes", summary.lower_bound_bytes},
                       {"unshared_bytes", summary.unshared_bytes},
                       {"segments", frame.path().size()},
                       {"launches", summary.launches},
                       {"steps", steps},
                       {"buffers", buffers}})
      .text();
}

std::string plan_picture(const Frame& frame, const Compiler& compiler) {
  std::vector<Figure> figures;
  for (const auto& segment : frame.path()) {
    for (const Piece& piece : segment->pieces)
      figures.push_back({piece.plan.get(), compiler.backends()[piece.backend]->name()});
  }
  return picture("Memory plan", figures);
}

double seconds_of(const std::function<void()>& work) {
  const auto begin = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - begin).count();
}

std::string profile_report(Frame& frame, const Compiler& compiler, int runs,
                           const std::function<double()>& run, const std::function<void()>& plan) {
  if (runs < 1) fail(Error::Kind::argument, "runs: expected 1 or more, found {}", runs);
  run();
  std::vector<double> seconds;
  double total = 0;
  {
    frame.seconds = &seconds;
    const ScopeExit untimed([&] { frame.seconds = nullptr; });
    for (int i = 0; i < runs; ++i) total += run();
  }
  plan();  // Under a memory limit, a run forgets its path.
  const Summary summary = summarize(frame.path(), compiler);
  Json steps = Json::array();
  for (size_t i = 0; i < summary.steps.size(); ++i) {
    Json step = step_json(summary.steps[i]);
    step.add("ms", 1e3 * seconds[i] / runs);
    step.add("flops", summary.steps[i].flops);
    step.add("bytes", summary.steps[i].bytes);
    steps.push(step);
  }
  return Json::object({{"runs", runs}, {"total_ms", 1e3 * total / runs}, {"steps", steps}}).text();
}

}  // namespace rabbet
