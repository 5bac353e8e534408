#include "backend/gpu/drivers/device.h"

namespace rabbet::gpu {

void Device::upload(const DeviceMemory& to, const void* from, size_t bytes) {
  const std::lock_guard lock(spare_mutex_);
  spare_queue().upload(to, from, bytes);
  spare_queue().finish();
}

void Device::download(void* to, const DeviceMemory& from, size_t bytes) {
  const std::lock_guard lock(spare_mutex_);
  spare_queue().download(to, from, bytes);
  spare_queue().finish();
}

void Device::copy(const DeviceMemory& to, const DeviceMemory& from,
                  std::span<const ByteCopy> parts) {
  const std::lock_guard lock(spare_mutex_);
  for (const ByteCopy& part : parts) spare_queue().copy(to, from, part);
  spare_queue().finish();
}

Queue& Device::spare_queue() {
  if (!spare_queue_) spare_queue_ = queue();
  return *spare_queue_;
}

}  // namespace rabbet::gpu
