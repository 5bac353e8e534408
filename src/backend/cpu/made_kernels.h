// The kernels of a plan, which later plans of its draft take over.
#pragma once

#include "backend/cpu/kernel.h"

namespace rabbet::cpu {

struct MadeKernel {
  // Refits the kernel if that can be done, and otherwise makes one.
  const Kernel& fit(const Site& site);

  const Family* family = nullptr;
  std::unique_ptr<Kernel> kernel;
  HeldWeights weights;
};

struct MadeKernels : Spares::Kernels {
  // Spare ones, or else none yet. Each must be fitted before it runs.
  static std::unique_ptr<MadeKernels> take(const Plan& plan);

  std::vector<MadeKernel> all;  // One for each stage.
};

}  // namespace rabbet::cpu
