// How values are held on a device.
#pragma once

#include "backend/backend.h"
#include "backend/gpu/writer/writer.h"

namespace rabbet::gpu {

inline bool is_product(const Node& node) {
  return node.as<Conv>() || node.as<ConvTranspose>() || node.as<MatMul>();
}

struct DeviceWeight : Weight {
  std::shared_ptr<DeviceMemory> memory;
};

uint64_t weight_key(const Constant& constant, const Packing& packing);
// The constant's bytes as the device holds them; in place if they already lie so.
std::shared_ptr<const std::byte> pack(const Constant& constant, const Packing& packing);

// Stores as float16 the float32 values that a product reads, and all that follow from one. Masks
// and coordinates, which need the range, are not among those. Kernels still compute in float32, so
// the nodes stay as they are; `runs_here` says which of them will be kernels.
void store_as_half(Graph& graph, const std::function<bool(const Node&)>& runs_here);

}  // namespace rabbet::gpu
