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

Queue& Device::spare_queue() {
  if (!spare_queue_) spare_queue_ = queue();
  return *spare_queue_;
}

}  // namespace rabbet::gpu
