// The skeletons that run float16 on tensor cores, when they apply, and what clusters offer.
#pragma once

#include "backend/gpu/kernels/heads.h"
#include "backend/gpu/kernels/product.h"
#include "backend/gpu/kernels/projection.h"
#include "backend/gpu/kernels/readers.h"

namespace rabbet::gpu {

// The halves in which a product or attention multiplies: its second operand's, if that has any.
inline DType core_halves(const Writer& k) {
  return is_half(k.operand_dtype(1)) ? k.operand_dtype(1) : k.halves;
}

bool suits_tensor_cores(const Writer& k, const ProductWriter& product);
void write_on_tensor_cores(Writer& k, const ProductWriter& product);
bool is_picture_product(const Writer& k, const ProductWriter& product);
void write_picture_product(Writer& k, const ProductWriter& product);

void write_for_few_rows(Writer& k, ProjectionWriter& projection);
void write_for_many_rows(Writer& k, ProjectionWriter& projection);
void write_by_warp_groups(Writer& k, ProjectionWriter& projection, BoxSource rows);

bool suits_tensor_cores(const Writer& k, const Heads& heads);
void write_on_tensor_cores(Writer& k, Heads& heads);

// The same for attention over caches of these types, which may keep float32's accuracy.
bool suits_tensor_cores(const Type& keys, const Type& values, const DeviceLimits& limits,
                        bool half);
void write_cached_on_tensor_cores(Writer& k, Heads& heads);
// For one token, if its cache suits them.
std::optional<Readers> warps_as_readers(const Writer& k);

// Makes clusters of so many groups, and declares a `mailbox` in which each expects so many floats.
// After `await_cluster` they may `post` those, and each must `await_post`.
void open_mailbox(Writer& k, int64_t groups, std::string_view floats);
void await_cluster(Writer& k);

}  // namespace rabbet::gpu
