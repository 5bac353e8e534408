// Makes Projections of a graph's products with blocks and, in a decoder, of all with weights.
#pragma once

#include "backend/gpu/drivers/device.h"
#include "passes/passes.h"

namespace rabbet::gpu {

// The graph's Maps are fused. `decoder` says that it runs for few rows and for many by turns.
Graph form_projections(Graph graph, bool decoder, DType halves, const DeviceLimits& limits,
                       const PassOptions& options);

}  // namespace rabbet::gpu
