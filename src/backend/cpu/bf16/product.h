#pragma once

#include "backend/cpu/parts/convolution.h"

namespace rabbet::cpu {

// For one phase of a ConvTranspose.
std::unique_ptr<Kernel> make_bf16_product(const Site& site, const Convolution& geometry);

}  // namespace rabbet::cpu
