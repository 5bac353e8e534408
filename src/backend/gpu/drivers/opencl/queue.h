// OpenCL's buffers, kernels and queues.
#pragma once

#include "backend/gpu/drivers/device.h"
#include "backend/gpu/drivers/opencl/api.h"

namespace rabbet::gpu::opencl {

class OpenClMemory final : public DeviceMemory {
 public:
  // `mapper` is a queue for nothing but mapping.
  OpenClMemory(Device& device, size_t bytes, cl_mem buffer, cl_command_queue mapper);

  void* map() override;
  void unmap(void* host) override;

  const Owned<cl_mem> buffer;

 private:
  cl_command_queue mapper_;
};

struct OpenClKernel final : LoadedKernel {
  Owned<cl_program> program;
  std::string name;
  size_t threads = 1;

  Owned<cl_kernel> instance() const;
};

Owned<cl_command_queue> command_queue(cl_context context, cl_device_id device,
                                      cl_command_queue_properties properties = 0);
// Kernels run to their end under the mutex `running`, if there is one.
std::unique_ptr<Queue> make_queue(cl_context context, cl_device_id device, std::mutex* running);

}  // namespace rabbet::gpu::opencl
