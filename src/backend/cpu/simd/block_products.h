// Products of float rows with the weights of block_layout.h. A sum gains its groups' shares in
// order, so its bits do not depend on how many rows or columns are computed with it.
#pragma once

#include "backend/cpu/isa.h"
#include "backend/cpu/simd/block_layout.h"

namespace rabbet::cpu {

// A block of a row that is rounded to int8. The arrays have one entry for each group.
struct RoundedBlock {
  int8_t codes[kBlockValues];
  float sums[2];
  float step;
  // Where products that take unsigned weights start: their origin, less zero * the codes' sum.
  int32_t starts[2];
};

// The same of a row that stays as it is.
struct FloatBlock {
  float values[kBlockValues];
  float sums[2];
};

// Block b of row r is at b * pitch + r.
struct BlockRows {
  std::byte* blocks;
  int64_t pitch;
  bool rounded;

  int64_t block_bytes() const { return rounded ? sizeof(RoundedBlock) : sizeof(FloatBlock); }
  std::byte* at(int64_t row, int64_t block = 0) const {
    return blocks + (block * pitch + row) * block_bytes();
  }
  BlockRows from(int64_t row, int64_t block = 0) const { return {at(row, block), pitch, rounded}; }
};

struct BlockProduct {
  const BlockLayout& layout;
  const std::byte* panels;
  BlockRows x;
  int64_t rows;
  float* sums;  // Aligned; [rows][the panels' columns].
};

// `tiles` reads and writes whole multiples of so many rows, and takes so many panels.
constexpr int64_t kBlockTileRows = 16, kBlockTilePanels = 2;

// `decode` takes so many values of each row at most. A float panel is no wider.
constexpr int64_t kStripValues = 2 * kBlockValues;

struct BlockProducts {
  // Turns the `size` floats of a row into its blocks.
  void (*prepare)(const BlockLayout&, const float* from, int64_t size, BlockRows to);
  // For few rows: the codes go from memory straight into the products.
  void (*stream)(const BlockProduct&, int64_t panels);
  // For many: each piece is first unpacked into the scratch, unless one tile takes them all.
  void (*tiles)(const BlockProduct&, std::byte* scratch);
  // Whole blocks of values from `first` on, within one strip, for the `height` columns of whole
  // panels. They become the rows of a FloatProduct's b. As many further columns are fetched.
  void (*decode)(const BlockLayout&, const std::byte* panels, int64_t height, int64_t first,
                 int64_t values, float* to);
};
RABBET_ROUTINES(BlockProducts, block_products)

}  // namespace rabbet::cpu
