// NVIDIA's run-time compiler.
#pragma once

#include "backend/gpu/drivers/device.h"

namespace rabbet::gpu::cuda {

// What a kernel is compiled for.
struct CubinTarget {
  int architecture = 0;  // Such as 90.
  int driver = 0;        // The major version of CUDA that the driver has; 0 if it does not say.

  auto operator<=>(const CubinTarget&) const = default;
};

// Such as "NVRTC 13.0". Where no NVRTC serves the target, it fails and says what to install.
std::string nvrtc_version(CubinTarget target);
// A cubin, since a driver rejects PTX from a newer compiler.
std::string compile_cubin(const KernelCode& code, CubinTarget target);

}  // namespace rabbet::gpu::cuda
