#pragma once

#include "ir/graph.h"

namespace rabbet {

// A multiply and an add are two; other work counts one for each element.
int64_t flops_of(const Graph& graph, const Node& node);

}  // namespace rabbet
