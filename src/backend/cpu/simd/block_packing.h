// From rows of blocks as a file has them to the panels of block_layout.h.
#pragma once

#include "backend/cpu/isa.h"
#include "backend/cpu/simd/block_layout.h"

namespace rabbet::cpu {

// Where the numbers of one piece lie among a row's bytes. It is the same for all pieces.
struct PieceMap {
  // The codes of a quad lie in four bytes in a row, or else side by side in the same bytes.
  struct Part {
    BitRange first[kPieceBlocks * kBlockQuads];
    bool side_by_side = false;
  };
  Part low, high;
  int64_t code_flip;
  int64_t bytes;  // Of a whole piece.

  // Bare codes have none of these.
  int64_t spans = 0, scales[kPieceBlocks], offsets[kPieceBlocks];
  bool negates_offsets;
  SplitNumber multipliers[kMostPieceGroups], minima[kMostPieceGroups];
  Bias multiplier_bias;
};
// Eight blocks of the largest format.
constexpr int64_t kMostPieceBytes = kPieceBlocks * 36;
constexpr uint32_t kHalfSign = 0x8000;

struct BlockPacking {
  // One panel from up to its number of rows, which have `row_bytes` each and lie `pitch` apart.
  // The factors of bare codes are left as they are.
  void (*pack)(const BlockLayout&, const PieceMap&, const std::byte* from, int64_t pitch,
               int64_t rows, int64_t row_bytes, std::byte* panel);
};
RABBET_ROUTINES(BlockPacking, block_packing)

}  // namespace rabbet::cpu
