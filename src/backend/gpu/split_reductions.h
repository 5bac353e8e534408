// A row of a reduction takes one group of threads, so a few long rows would leave a GPU idle.
#pragma once

#include "ir/graph.h"

namespace rabbet::gpu {

// Reduces such rows over their inner axes first, and then over the others.
Graph split_reductions(Graph graph);

}  // namespace rabbet::gpu
