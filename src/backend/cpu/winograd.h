// The transforms of Winograd's F(4x4, 3x3): a 4x4 tile of outputs takes 36 products for each pair
// of channels instead of 144. The points are 0, +-sqrt(1/2), +-sqrt(2) and infinity, which round
// less than whole numbers do.
#pragma once

#include "backend/cpu/gemm.h"

namespace rabbet::cpu {

// The products of kTiles tiles with one vector of filters, which are transformed in registers: for
// so few, storing the transformed filters would cost more than using them.
struct FewTiles {
  static constexpr int64_t kPiece = 32, kTiles = 4;

  int64_t channels;
  const float* filters;  // [channels][9][lanes]
  // Each is [36] with its stride. Of inputs, [kTiles][kPiece], once for each piece of the channels;
  // of sums, [kTiles][lanes].
  const float* inputs;
  float* sums;
  int64_t input_stride, sum_stride;
};

struct WinogradTransforms {
  // A tile's 6x6 pixels, from channel `first` on, into to[position * stride + channel - first].
  void (*input)(const float* const* pixels, int64_t first, int64_t channels, float* to,
                int64_t stride);
  // filters[channels][9][width] into [channels][width] for each position of one row of the 6x6.
  void (*filters)(const float* filters, int64_t channels, int64_t width, int row, float* to,
                  int64_t stride);
  // from[position * stride + column] into a tile's 4x4 pixels, from column `first` on. A null pixel
  // is left out; `residuals` may be null.
  void (*output)(const float* from, int64_t stride, float* const* pixels,
                 const float* const* residuals, int64_t first, int64_t columns,
                 const Finish& finish);
  void (*multiply_few)(const FewTiles&);
};
RABBET_ROUTINES(WinogradTransforms, winograd)

}  // namespace rabbet::cpu
