#pragma once

#include "backend/backend.h"
#include "backend/gpu/drivers/device.h"

namespace rabbet::gpu {

std::unique_ptr<Backend> make_backend(Device& device, const BackendOptions& options);

}  // namespace rabbet::gpu
