// CUDA's buffers, kernels and streams.
#pragma once

#include "backend/gpu/drivers/cuda/api.h"
#include "backend/gpu/drivers/device.h"

namespace rabbet::gpu::cuda {

// Its identity is its address.
class CudaMemory final : public DeviceMemory {
 public:
  CudaMemory(Device& device, size_t bytes, void* address, bool on_host,
             std::shared_ptr<const void> owner)
      : DeviceMemory(device, bytes),
        address_(address),
        on_host_(on_host),
        owner_(std::move(owner)) {
    identity = reinterpret_cast<Address>(address);
    aligned = identity % kVectorBytes == 0;
  }

  void* map() override {
    cu();  // The child of a fork does not get these pages.
    return on_host_ ? address_ : nullptr;
  }
  void unmap(void*) override {}
  void* address() const override { return address_; }

 private:
  void* address_;
  bool on_host_;
  std::shared_ptr<const void> owner_;
};

struct CudaKernel final : LoadedKernel {
  Owned module;
  Handle function = nullptr;
  unsigned threads = 1, dynamic_bytes = 0;
};

std::unique_ptr<Queue> make_queue(Handle context, bool dependent_launch);

}  // namespace rabbet::gpu::cuda
