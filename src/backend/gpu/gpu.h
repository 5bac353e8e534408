// The GPU backend, over OpenCL or CUDA.
#pragma once

#include "backend/backend.h"

namespace rabbet {

// True for "opencl" and "cuda", with or without a ":" and more.
bool is_gpu_name(std::string_view name);
// Fails if the device is absent, or cannot run our kernels.
std::unique_ptr<Backend> make_gpu_backend(std::string_view name, const BackendOptions& options);

// Each usable device's backend name, such as "opencl:0", and its own.
std::vector<std::pair<std::string, std::string>> gpu_devices();
// The name of the first device that can compile and is no CPU, CUDA's before OpenCL's; or nothing.
std::string best_gpu();

// In the device's own memory, not initialised.
Tensor allocate_on_gpu(std::string_view name, const Type& type);
// Copies a tensor on a device to a host tensor of its type, or the other way.
void transfer(const Tensor& from, const Tensor& to);

}  // namespace rabbet
