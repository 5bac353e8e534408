// Sends a run's launches to the device in slices that take a moment each, since no driver takes
// work back. Between slices the run can be cancelled.
#pragma once

#include "backend/gpu/executable.h"

namespace rabbet::gpu {

class LaunchPacer {
 public:
  // Until a run of any plan has measured a kernel, it is taken to be slow.
  LaunchPacer(const Plan& plan, std::span<const CompiledStep> steps, const DeviceLimits& limits);

  // The work may still be under way when this returns.
  void run(Queue& queue, Recording& recording);
  // Runs, waits, and gives the seconds of each launch.
  std::vector<double> time(Queue& queue, Recording& recording);

 private:
  struct Estimate {
    int64_t groups;
    double seconds, work;
    std::shared_ptr<Kernel> kernel;
  };

  void run_together(Queue& queue, Recording& recording, size_t first, size_t end);
  // Gives the seconds that it took.
  double run_in_parts(Queue& queue, Recording& recording, size_t position);
  // Tells the kernels how long they took, for the plans of other sizes.
  void end_timing();
  bool is_quick() const;

  const DeviceLimits& limits_;
  std::vector<Estimate> launches_;
  bool quick_ = false;  // All launches make one slice.
};

}  // namespace rabbet::gpu
