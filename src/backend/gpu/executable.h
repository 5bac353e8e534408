// A plan as a list of launches, and the memory that they run in.
#pragma once

#include "backend/gpu/kernel_cache.h"
#include "backend/gpu/ports.h"
#include "backend/gpu/weights.h"

namespace rabbet::gpu {

struct CompiledStep {
  size_t step = 0;
  WrittenKernel written;  // Its code has gone to the kernel.
  std::shared_ptr<Kernel> kernel;
  std::vector<std::shared_ptr<const DeviceWeight>> weights;  // One for each constant parameter.
};

Launch bind(const Plan& plan, const CompiledStep& step, const Buffers& buffers);

std::unique_ptr<Executable> make_executable(Device& device, std::shared_ptr<const Plan> plan,
                                            std::vector<CompiledStep> steps);
std::unique_ptr<Workspace> make_workspace(Device& device);

}  // namespace rabbet::gpu
