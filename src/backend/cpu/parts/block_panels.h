// The weights of a BlockMatMul, packed as block_layout.h says. Its BlockGradient shares them.
#pragma once

#include "backend/cpu/kernel.h"
#include "backend/cpu/simd/block_layout.h"

namespace rabbet::cpu {

// Empty if the weights are no constants, or have groups that the kernels do not.
std::optional<BlockLayout> block_layout(const Graph& graph, const Node& node);
// With whole tiles of columns.
int64_t block_panel_bytes(const BlockLayout& layout, int64_t columns);
const std::byte* pack_block_panels(const Site& site, const BlockLayout& layout);

}  // namespace rabbet::cpu
