// The transforms of Winograd's F(4x4, 3x3): a 4x4 tile of outputs takes 36 products for each pair
// of channels instead of 144. The points are 0, +-sqrt(1/2), +-sqrt(2) and infinity, which round
// less than whole numbers do.
#pragma once

#include "backend/cpu/simd/gemm.h"

namespace rabbet::cpu {

// The products of kTiles tiles with one vector of filters, which are transformed in registers: for
// so few, storing the transformed filters would cost more than using them.
struct FewTiles {
  static constexpr int64_t kPiece = 32, kTiles = 4;

  int64_t channels;
  PackedFloats filters;  // [channels][9][lanes]
  float* widened;        // For halves: room for one piece of the channels.
  // Each is [36] with its stride. Of inputs, [kTiles][kPiece], once for each piece of the channels;
  // of sums, [kTiles][lanes].
  const float* inputs;
  float* sums;
  int64_t input_stride, sum_stride;
};

// The pixels under one tile. Gains, probes and energies are explained in outliers.h.
struct WinogradTile {
  const float* pixels[36];
  const float* probes[4];
  const float* gains;
  int64_t channels;
  int64_t height, width;  // Of its outputs, which the map's edge may cut short.
};

struct Energies {
  float total = 0, probes[4] = {};
};

// Where a tile's 4x4 outputs go, from column `first` on. A null pixel is left out, and `residuals`
// may be null.
struct TileOutputs {
  float* const* pixels;
  const float* const* residuals;
  int64_t first, columns;
  const Finish& finish;
};

// Products [36][channels][width], whose positions are `stride` apart, and the nine
// taps' sums [channels][pitch] that they give or, with `adds`, add to.
struct TapSums {
  const float* products;
  int64_t stride, channels, width;
  float* sums;
  int64_t pitch, tap_stride;
  bool adds;
};

struct WinogradTransforms {
  // Channels from `first` on into to[position * stride + channel - first]. Adds their energies.
  void (*input)(const WinogradTile& tile, int64_t first, int64_t channels, float* to,
                int64_t stride, Energies& energies);
  // filters[channels][9][width] as floats: where they lie, or widened into `room`.
  const float* (*widen)(PackedFloats filters, int64_t channels, int64_t width, float* room);
  // filters[channels][9][width] into [channels][width] for each position of one row of the 6x6.
  void (*filters)(const float* filters, int64_t channels, int64_t width, int row, float* to,
                  int64_t stride);
  // From from[position * stride + column].
  void (*output)(const float* from, int64_t stride, const TileOutputs& to);
  // Puts so many positions of a FewTiles' inputs in the order in which `multiply_few` reads them.
  void (*arrange_few)(float* inputs, int64_t count, int64_t stride);
  void (*multiply_few)(const FewTiles&);

  // Raises largest[channel] to the magnitudes of filters[channels][9][width]; NaN is the largest.
  void (*weigh)(PackedFloats filters, int64_t channels, int64_t width, float* largest);
  // The same for floats that lie `stride` apart: each raises its own, or else all raise the first.
  void (*weigh_run)(const float* from, int64_t stride, int64_t count, bool each, float* largest);
  // Each pixel's energy, which is 0 only if all its channels are.
  void (*measure)(const WinogradTile& tile, float* energies);
  // The plain sums over the first `channels` of filters[channels][9][width].
  void (*direct)(const WinogradTile& tile, PackedFloats filters, int64_t channels, int64_t width,
                 const TileOutputs& to);

  // F(3x3, 4x4), for the filters' gradient, has the same `input`. Its filter is 16 pixels of dy for
  // each tile; their columns from `first` on become a panel [tiles][width] for each position.
  void (*gradients)(const float* const* pixels, int64_t tiles, int64_t first, int64_t columns,
                    float* to, int64_t stride);
  void (*filter_gradients)(const TapSums&);
};
RABBET_ROUTINES(WinogradTransforms, winograd)

}  // namespace rabbet::cpu
