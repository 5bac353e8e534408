// How constants are held on a device.
#pragma once

#include "backend/backend.h"
#include "backend/gpu/writer/writer.h"

namespace rabbet::gpu {

struct DeviceWeight : Weight {
  std::shared_ptr<DeviceMemory> memory;
  mutable std::atomic<bool> is_filled = false;  // All that a plan lacks are filled together.
};

// Equal keys mean equal bytes.
struct WeightKey {
  uint64_t constant;  // Its key.
  Packing packing;

  auto operator<=>(const WeightKey&) const = default;
  uint64_t hash() const { return constant; }
};

// The constant's bytes as the device holds them; in place if they already lie so.
std::shared_ptr<const std::byte> pack(const Constant& constant, const Packing& packing);
// Lets the copy of a file drop a constant that can be read back from its uploaded weight.
void hand_over(const Constant& constant, const Packing& packing,
               const std::shared_ptr<const DeviceWeight>& weight);

}  // namespace rabbet::gpu
