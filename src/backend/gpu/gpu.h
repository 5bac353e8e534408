// The GPU backend, over OpenCL or CUDA.
#pragma once

#include "backend/registry.h"

namespace rabbet {

extern const BackendKind kOpenClBackend, kCudaBackend;

}  // namespace rabbet
