// What the skeletons for a Projection of many rows share. A job is some rows by one tile of weights
// for each warp. A warp decodes its tile into registers, and multiplies it by the rows, which lie
// in shared memory. Both flow through a ring of stages, which runs on from one job to the group's
// next.
#pragma once

#include "backend/gpu/kernels/projection.h"

namespace rabbet::gpu {

struct RowJobs {
  int64_t rows, warps;
  int64_t stages = 0, groups = 0;
};

// What sets a skeleton's speed, in cycles of a multiprocessor.
struct RowJobCosts {
  int64_t sums_of_cycle;  // Of a row by a tile, in one step.
  int64_t step_latency;
  int64_t cluster;  // So many groups take the same rows.
};

// The likely fastest of the `shapes`. Launches the kernel, with so many threads beyond its warps,
// and declares its sizes, `record`, `sums`, `barriers`, and the weights as `records`.
RowJobs launch_row_jobs(Writer& k, ProjectionWriter& projection, std::span<const RowJobs> shapes,
                        const RowJobCosts& costs, int64_t more_threads);

// From `sum`, for the rows from `top` on and the `side`th set of tiles.
void write_row_job(Writer& k, ProjectionWriter& projection, const RowJobs& jobs);

}  // namespace rabbet::gpu
