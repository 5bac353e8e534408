// Seeded graphs for testing planners and backends.
#pragma once

#include "ir/graph.h"

namespace rabbet {

// Small tensors that are sliced, permuted, reshaped, joined and padded between a few kernels.
// Both take the input's shape, of four axes, or draw one.
Graph random_views(uint32_t seed, const Extents& shape = {});
// Convolutions, pools and Maps over images, with residual and concatenated branches.
Graph random_network(uint32_t seed, const Extents& shape = {});

std::vector<Tensor> random_inputs(const Graph& graph);

}  // namespace rabbet
