// The shapes that a tensor-core product may take, and which is likely to be fastest.
#pragma once

#include "backend/gpu/kernels/cuda/streamed_product.h"

namespace rabbet::gpu {

// A tile leaves room for a second group on the multiprocessor: the next kernel's, or one of its
// own.
constexpr int64_t kResidentTiles = 2;

struct CoreTile {
  int64_t rows, columns, depth;  // What a group multiplies in one step.
  int64_t down, across, slices;  // Its warps; slices split the step's depth.
  bool by_warp_groups;
  int64_t split;          // Groups of a cluster, which split the steps.
  int64_t steps, stages;  // Of each group, at most; stages - 1 steps are loading at a time.

  bool alone;       // Each group can have a multiprocessor. Clusters would have to wait for those.
  bool remainders;  // Each line of an operand has a second, with what halves lose of it.

  int64_t groups(const ProductWriter& product) const;
  int64_t lines() const { return (remainders ? 2 : 1) * (rows + columns); }
  int64_t threads() const { return kWarp * down * across * slices; }
  int64_t stage_bytes() const;
  int64_t sums_bytes() const;
  // The sums take the stages' place, unless other groups write to them.
  int64_t sums_offset() const;
  int64_t bytes() const;
};

// It depends only on the classes of the product's sizes, and on whether its rows can be streamed.
std::variant<CoreTile, StreamedTile> choose_core_tile(Writer& k, const ProductWriter& product,
                                                      bool streams);

}  // namespace rabbet::gpu
