// Products of 8-bit integers on tensor cores.
#pragma once

#include "backend/gpu/kernels/product.h"

namespace rabbet::gpu {

bool suits_byte_cores(const Writer& k, const ProductWriter& product);
void write_on_byte_cores(Writer& k, const ProductWriter& product);

}  // namespace rabbet::gpu
