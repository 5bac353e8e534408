#include "backend/gpu/launch_pacer.h"

#include <algorithm>
#include <chrono>

#include "base/watch.h"
#include "plan/flops.h"

namespace rabbet::gpu {
namespace {

// A run that is cancelled goes on for about this long.
constexpr double kSliceSeconds = 0.1;
// Until a run has measured it, a device is taken to do so few operations in a second, and to take
// this long for any launch.
constexpr double kSlowFlops = 1e9, kLaunchSeconds = 1e-5;
// Added to each time, since times are divided by.
constexpr double kTickSeconds = 1e-9;

double work_of(const Graph& graph, const Node& node) {
  const Pool* const pool = node.as<Pool>();
  const auto results = static_cast<double>(graph.type(node.outputs[0]).size());
  const double taps = pool ? static_cast<double>(count(pool->window.size)) : 0;
  return std::max({static_cast<double>(flops_of(graph, node)), results * taps, results});
}

template <class Enqueue>
double seconds_for(Queue& queue, const Enqueue& enqueue) {
  check_watch();
  const auto start = std::chrono::steady_clock::now();
  enqueue();
  queue.finish();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() +
         kTickSeconds;
}

}  // namespace

LaunchPacer::LaunchPacer(const Plan& plan, std::span<const CompiledStep> steps,
                         const DeviceLimits& limits)
    : limits_(limits) {
  launches_.reserve(steps.size());
  for (const CompiledStep& step : steps) {
    double work = work_of(plan.graph, plan.steps[step.step].stages[0].anchor);
    if (step.written.total > step.written.stretch)
      work *= static_cast<double>(step.written.stretch) / static_cast<double>(step.written.total);
    const double known = step.kernel->seconds;
    // A CPU's driver compiles at the first launch.
    const double least = limits.cpu && known == 0 ? kSliceSeconds : kLaunchSeconds;
    const double seconds = known > 0 ? work * known : work / kSlowFlops;
    launches_.push_back({step.written.groups, std::max(seconds, least), work, step.kernel});
  }
  quick_ = is_quick();
}

void LaunchPacer::run(Queue& queue, Recording& recording) {
  if (quick_) return recording.replay();
  for (size_t first = 0, end = 0; first < launches_.size(); first = end) {
    double seconds = launches_[end++].seconds;
    if (seconds > kSliceSeconds && limits_.partial_launch) {
      run_in_parts(queue, recording, first);
      continue;
    }
    while (end < launches_.size() && (seconds += launches_[end].seconds) <= kSliceSeconds) ++end;
    run_together(queue, recording, first, end);
  }
  end_timing();
}

std::vector<double> LaunchPacer::time(Queue& queue, Recording& recording) {
  if (quick_) return recording.time();
  std::vector<double> seconds(launches_.size());
  for (size_t i = 0; i < seconds.size(); ++i) seconds[i] = run_in_parts(queue, recording, i);
  end_timing();
  return seconds;
}

void LaunchPacer::run_together(Queue& queue, Recording& recording, size_t first, size_t end) {
  double expected = 0;
  const double took = seconds_for(queue, [&] {
    for (size_t i = first; i < end; ++i) {
      recording.launch(i, 0, launches_[i].groups);
      expected += launches_[i].seconds;
    }
  });
  for (size_t i = first; i < end; ++i) launches_[i].seconds *= took / expected;
}

// Each part's time gives the size of the next. None leaves a unit of the device without a group.
double LaunchPacer::run_in_parts(Queue& queue, Recording& recording, size_t position) {
  const int64_t groups = launches_[position].groups;
  double& seconds = launches_[position].seconds;
  double total = 0;
  for (int64_t done = 0; done < groups;) {
    const double share = limits_.partial_launch ? std::min(1.0, kSliceSeconds / seconds) : 1;
    const auto wanted = static_cast<int64_t>(share * static_cast<double>(groups));
    const int64_t part = std::min(std::max(wanted, limits_.units), groups - done);
    const double took = seconds_for(queue, [&] { recording.launch(position, done, part); });
    seconds = took * static_cast<double>(groups) / static_cast<double>(part);
    total += took;
    done += part;
  }
  return total;
}

void LaunchPacer::end_timing() {
  for (const Estimate& launch : launches_) launch.kernel->seconds = launch.seconds / launch.work;
  quick_ = is_quick();
}

bool LaunchPacer::is_quick() const {
  double seconds = 0;
  for (const Estimate& launch : launches_) seconds += launch.seconds;
  return seconds <= kSliceSeconds;
}

}  // namespace rabbet::gpu
