#include "backend/cpu/simd/trees.h"

#include "backend/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

void sweep_tree(const SweptNode* nodes, int64_t count, const int32_t* keys, int64_t tile_size,
                int64_t tiles, int32_t* at) {
  constexpr int64_t kVectors = std::min<int64_t>(kTreeTileRows / kLanes, 8);
  for (int64_t row = 0; row < tiles * kTreeTileRows; row += kVectors * kLanes) {
    const int32_t* tile = keys + row / kTreeTileRows * tile_size + row % kTreeTileRows;
    I places[kVectors];
    RABBET_UNROLL
    for (I& place : places) place = hn::Set(kI, nodes->self);
    for (const SweptNode* node = nodes; node != nodes + count; ++node) {
      const I low = hn::Set(kI, node->low), span = hn::Set(kI, node->span);
      const I self = hn::Set(kI, node->self), next = hn::Set(kI, node->next);
      const I other = next + hn::Set(kI, 1);
      const int32_t* column = tile + node->offset;
      RABBET_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) {
        const auto outside = span < hn::Load(kI, column + v * kLanes) - low;
        const I goal = HWY_TARGET == HWY_AVX3 ? hn::IfThenElse(outside, other, next)
                                              : next - hn::VecFromMask(kI, outside);
        places[v] = hn::IfThenElse(places[v] == self, goal, places[v]);
      }
    }
    RABBET_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) hn::StoreU(places[v], kI, at + row + v * kLanes);
  }
}

}  // namespace

const TreeRoutines kTreeRoutines{.sweep = sweep_tree, .lanes = kLanes};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
