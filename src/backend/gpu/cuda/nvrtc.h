// NVIDIA's run-time compiler.
#pragma once

#include "backend/gpu/device.h"

namespace rabbet::gpu::cuda {

// Such as "NVRTC 13.0".
std::string nvrtc_version();
// A cubin, since a driver rejects PTX from a newer compiler. `architecture` is such as 90.
std::string compile_cubin(const KernelCode& code, int architecture);

}  // namespace rabbet::gpu::cuda
