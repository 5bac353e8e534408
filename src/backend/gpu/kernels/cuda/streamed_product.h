// A product with weights whose tiles Hopper's copy engine brings, for many rows.
#pragma once

#include "backend/gpu/kernels/product.h"

namespace rabbet::gpu {

struct StreamedTile {
  int64_t rows, columns;  // Of a job, which one team does. Each of its warp groups has 64 rows.
  int64_t teams;
  bool keeps_weights;  // A group's jobs have the same columns, whose weights it loads once.
  int64_t steps, stages;
  double nanoseconds;  // An estimate, beyond a launch.
};

// Those that fit the device.
std::vector<StreamedTile> streamed_tiles(const ProductWriter& product, const DeviceLimits& limits);
// How the copy engine finds the left operand, if the product can be streamed.
std::optional<BoxSource> streamed_rows(const Writer& k, const ProductWriter& product);
void write_streamed(Writer& k, const ProductWriter& product, const StreamedTile& tile,
                    BoxSource rows);

}  // namespace rabbet::gpu
