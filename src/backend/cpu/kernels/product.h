#pragma once

#include "backend/cpu/parts/convolution.h"
#include "backend/cpu/parts/panels.h"

namespace rabbet::cpu {

// The layout of kProductFamily, which the families that stand in for it share.
Layout product_layout(const Graph& graph, const Stage& stage, ValueId value);

// For one phase of a ConvTranspose.
std::unique_ptr<Kernel> make_product(const Site& site, const Convolution& geometry);

}  // namespace rabbet::cpu
