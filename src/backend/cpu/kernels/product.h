#pragma once

#include "backend/cpu/parts/convolution.h"
#include "backend/cpu/simd/gemm.h"

namespace rabbet::cpu {

// The addresses of a block's rows lie on the stack. Each block reads all the filters, so large ones
// want at least the second number of rows.
constexpr int64_t kMostBlockRows = 22 * kTileRows, kLeastBlockRows = 9 * kTileRows;

// The layout of kProductFamily, which the families that stand in for it share.
Layout product_layout(const Graph& graph, const Stage& stage, ValueId value);

// For one phase of a ConvTranspose.
std::unique_ptr<Kernel> make_product(const Site& site, const Convolution& geometry);

}  // namespace rabbet::cpu
