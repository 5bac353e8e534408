// Winograd's F(2x2, 3x3) in whole numbers: 16 products for four results, where there were 36. The
// transforms only add, and fit 16 bits, so the sums are exact.
#pragma once

#include "backend/cpu/simd/byte_products.h"

namespace rabbet::cpu {

// Four times a sum of 9 products for each channel, of up to 255 by 255, must fit 32 bits.
constexpr int64_t kMostTileChannels = 896;
// So many tiles are multiplied together.
constexpr int64_t kTileGroup = 6;

// A block of tiles, each 4x4 pixels of an even number of int16 channels.
struct ByteTiles {
  int64_t tiles, channels;
  int16_t* transformed;

  int64_t transformed_bytes() const {
    return (tiles + kTileGroup - 1) / kTileGroup * kTileGroup * 16 * channels * 2;
  }
  int64_t filter_bytes(int64_t panel) const { return 16 * channels * panel * 2; }
};

struct ByteWinograd {
  // `corners` has each tile's first pixel. Lines are `pitch` elements apart, and a vector may be
  // read past them.
  void (*transform)(const ByteTiles& block, const std::byte* const* corners, int64_t pitch);
  // The product is one of pairs, with four results in `c` for each tile, line by line. Its `a`,
  // `rows` and `offsets` are unused, and its scratch has `filter_bytes`.
  void (*multiply)(const ByteTiles& block, const ByteProduct& product);
};
// Its routines are null but for AVX2 and AVX-512.
RABBET_ROUTINES(ByteWinograd, byte_winograd)

}  // namespace rabbet::cpu
