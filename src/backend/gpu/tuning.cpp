// With RABBET_GPU_TUNE=1, a kernel that has several likely tiles is timed with each.
#include <algorithm>
#include <chrono>
#include <limits>

#include "backend/gpu/disk_cache.h"
#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/kernels.h"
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

// The same for all of a step's sizes that are of one class, so that they share a choice.
std::string task_of(const Plan& plan, size_t step, const WriterOptions& options) {
  History varied{.varied = true};
  std::string task = write_kernel(plan, step, options, varied).code.source;
  for (const ValueId value : plan.steps[step].stages[0].anchor.inputs) {
    for (const int64_t extent : plan.graph.shape(value))
      task += fmt::format(" {}", size_class(extent));
  }
  return task;
}

}  // namespace

bool StepCompiler::tune(const Plan& plan, std::span<const CompiledStep> steps,
                        std::span<WriterOptions> options) {
  const char* const wanted = std::getenv("RABBET_GPU_TUNE");
  if (!wanted || std::string_view(wanted) != "1") return false;
  std::optional<Bench> bench;
  for (const CompiledStep& step : steps) {
    if (step.written.choices == 1) continue;
    WriterOptions& own = options[step.step];
    const std::string key = "tuning\n" + device_.toolchain() + '\n' + task_of(plan, step.step, own);
    std::optional<std::string> choice = read_cache(key);
    if (!choice) {
      KernelCache kernels(device_, threads_);
      std::vector<CompiledStep> trials;
      for (WriterOptions trial = own; trial.choice < std::min(step.written.choices, kChoicesTried);
           ++trial.choice) {
        History none;
        const WrittenKernel written = write_kernel(plan, step.step, trial, none);
        trials.push_back({step.step, written, kernels.find(written.code)});
      }
      if (!load(kernels, trials, options)) continue;
      upload_weights(plan, trials);
      if (!bench) bench.emplace(device_, plan);
      write_cache(key, choice.emplace(std::to_string(bench->fastest(trials))));
    }
    own.choice = std::stoul(*choice);
  }
  return true;
}

}  // namespace rabbet::gpu
