// The skeletons that run float16 on tensor cores, and when they apply.
#pragma once

#include "backend/gpu/kernels/heads.h"
#include "backend/gpu/kernels/product.h"
#include "backend/gpu/kernels/projection.h"

namespace rabbet::gpu {

bool suits_tensor_cores(Writer& k, const ProductWriter& product);
void write_on_tensor_cores(Writer& k, const ProductWriter& product);

void declare_core_terms(Writer& k, ProjectionWriter& projection);
void write_for_few_rows(Writer& k, ProjectionWriter& projection);
void write_for_many_rows(Writer& k, ProjectionWriter& projection);

bool suits_tensor_cores(const Writer& k, const Heads& heads);
void write_on_tensor_cores(Writer& k, Heads& heads, const Attention& op);

}  // namespace rabbet::gpu
