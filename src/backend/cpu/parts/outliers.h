// Winograd's transforms mix all 6x6 pixels of a tile, so a NaN in one of them, or the rounding
// error of a huge one, reaches all 4x4 outputs. This finds the tiles for which that matters. It
// compares energies: a pixel's is the sum over its channels of gain * x^2.
#pragma once

#include <algorithm>

#include "backend/cpu/simd/winograd.h"

namespace rabbet::cpu {

// The outputs of a tile that must be summed directly, with bit y * 4 + x for each.
struct Outliers {
  uint16_t outputs = 0;
  bool blank = false;  // Their windows hold only zeros.
};

// Turns each channel's largest weight into its gain. A weight that is not finite gives NaN.
void to_gains(float* largest, int64_t channels);

// Names four pixels of the tile, one of which lies in each of its outputs' windows.
inline void choose_probes(WinogradTile& tile) {
  for (int i = 0; i < 4; ++i) {
    const int64_t y = std::min<int64_t>(2 + i / 2, tile.height);
    tile.probes[i] = tile.pixels[y * 6 + std::min<int64_t>(2 + i % 2, tile.width)];
  }
}

Outliers find_outliers(const WinogradTile& tile, const Energies& energies);

}  // namespace rabbet::cpu
