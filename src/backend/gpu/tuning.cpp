// With RABBET_GPU_TUNE=1, a kernel that has several likely tiles is timed with each.
#include <algorithm>
#include <chrono>
#include <limits>

#include "backend/gpu/disk_cache.h"
#include "backend/gpu/step_compiler.h"
#include "base/watch.h"

namespace rabbet::gpu {
namespace {

// The likeliest so many, since each has to be compiled.
constexpr size_t kChoicesTried = 12;
// A launch runs so many times back to back, as kernels do in a model, unless it is long alone.
constexpr int kRepeats = 16;
constexpr double kLongLaunchSeconds = 0.01;
// The best of so many timings counts, since noise only adds to them.
constexpr int kRounds = 8;

double seconds_of(Queue& queue, Recording& recording) {
  check_watch();
  const auto start = std::chrono::steady_clock::now();
  recording.replay();
  queue.finish();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double seconds_of(Queue& queue, const Launch& launch) {
  const int repeats =
      seconds_of(queue, *queue.record({&launch, 1})) < kLongLaunchSeconds ? kRepeats : 1;
  const std::unique_ptr<Recording> recording = queue.record(std::vector(repeats, launch));
  double best = std::numeric_limits<double>::infinity();
  for (int round = 0; round < kRounds; ++round)
    best = std::min(best, seconds_of(queue, *recording));
  return best / repeats;
}

// Memory of its own, so that the user's tensors and state stay as they are.
class Bench {
 public:
  Bench(Device& device, const Plan& plan) : plan_(plan), queue_(device.queue()) {
    const auto add = [&](int64_t bytes) {
      return held_.emplace_back(device.allocate(bytes)).get();
    };
    const Graph& graph = plan.graph;
    buffers_.arena = add(plan.arena_bytes);
    for (const ValueId id : graph.inputs) buffers_.inputs.push_back({add(graph.type(id).bytes())});
    for (const ValueId id : graph.outputs)
      buffers_.outputs.push_back({add(graph.type(id).bytes())});
  }

  size_t fastest(std::span<const CompiledStep> trials) {
    std::vector<double> seconds;
    for (const CompiledStep& trial : trials) {
      seconds.push_back(seconds_of(*queue_, bind(plan_, trial, buffers_)));
    }
    return std::min_element(seconds.begin(), seconds.end()) - seconds.begin();
  }

 private:
  const Plan& plan_;
  std::unique_ptr<Queue> queue_;
  std::vector<std::shared_ptr<DeviceMemory>> held_;
  Buffers buffers_;
};

}  // namespace

void StepCompiler::tune(const Plan& plan, std::span<CompiledStep> steps,
                        std::span<History* const> histories) {
  const char* const wanted = std::getenv("RABBET_GPU_TUNE");
  if (!wanted || std::string_view(wanted) != "1") return;
  Bench bench(device_, plan);
  for (CompiledStep& step : steps) {
    History& history = *histories[step.step];
    if (step.written.choices == 1 || history.varied) continue;
    const std::string key = "tuning\n" + device_.toolchain() + '\n' + step.written.code.source;
    std::optional<std::string> choice = read_cache(key);
    if (!choice) {
      std::vector<CompiledStep> trials;
      while (trials.size() < std::min(step.written.choices, kChoicesTried)) {
        trials.push_back(write(plan, step.step, history, trials.size()));
      }
      if (!build(trials)) continue;
      upload_weights(plan, trials);
      write_cache(key, choice.emplace(std::to_string(bench.fastest(trials))));
    }
    CompiledStep tuned = write(plan, step.step, history, std::stoul(*choice));
    if (!build({&tuned, 1})) continue;
    upload_weights(plan, {&tuned, 1});
    step = std::move(tuned);
  }
}

}  // namespace rabbet::gpu
