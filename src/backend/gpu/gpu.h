// The GPU backend, over OpenCL or CUDA.
#pragma once

#include "backend/backend.h"

namespace rabbet {

// True for "opencl" and "cuda", with or without a ":" and more.
bool is_gpu_name(std::string_view name);
// Fails if the device is absent.
std::unique_ptr<Backend> make_gpu_backend(std::string_view name, const BackendOptions& options);

// Each device's backend name, such as "opencl:0", and its own.
std::vector<std::pair<std::string, std::string>> gpu_devices();

}  // namespace rabbet
