// The gradient of 3x3 filters by Winograd's F(3x3, 4x4): a 4x4 tile of dy and the 6x6 pixels of x
// under it take 36 products for each pair of channels instead of 144. A step is some tiles.
// Every tap sums nearly every pixel anyway, so there are no outliers to keep apart.
#include <algorithm>

#include "backend/cpu/gradients/filter_sums.h"
#include "backend/cpu/simd/winograd.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

constexpr int64_t kTileSide = 4, kUnderSide = 6, kPositions = kUnderSide * kUnderSide;
constexpr int64_t kMostStepTiles = 64;
// The products of so many channels with one panel wait for their transform.
constexpr int64_t kStripChannels = 11 * kTileRows;
// One position's x is all that must stay near, but wide blocks would take much scratch.
constexpr int64_t kNearBytesPerChannel = 2048;
// Estimates: each transform of one channel takes as long as so many products.
constexpr double kInputInProducts = 400, kGradientInProducts = 300, kFilterInProducts = 200;
// A block has about so many channels and outputs, and transforms its own.
constexpr int64_t kUsualBlockSide = 128;

class WinogradSums : public FilterSums {
 public:
  WinogradSums(const FilterShape& shape, int64_t near_bytes)
      : lines_(shape.axes[2]),
        pixels_(shape.axes[3]),
        down_(ceil_div(lines_.output, kTileSide)),
        across_(ceil_div(pixels_.output, kTileSide)),
        tiles_(shape.axes[1].output * down_ * across_) {
    steps = ceil_div(tiles_, kMostStepTiles);
    widest = std::min(near_bytes / kNearBytesPerChannel, kUsualBlockSide);
    const auto shared_by = [](int64_t n) {
      return static_cast<double>(std::min(n, kUsualBlockSide));
    };
    const double tile = kPositions + kInputInProducts / shared_by(shape.outputs) +
                        kGradientInProducts / shared_by(shape.channels);
    const double step = kPositions * kSumOverhead + kFilterInProducts;
    seconds = multiply_seconds(
        static_cast<double>(shape.channels * round_up(shape.outputs, gemm().lanes)) *
        (static_cast<double>(tiles_) * tile + static_cast<double>(steps) * step));
  }

  int64_t scratch_bytes(const FilterBlock& largest) const override {
    return Room(*this, largest, nullptr).bytes();
  }

  void sum(const FilterFactors& factors, const FilterBlock& block, int64_t first, int64_t end,
           float* sums, std::byte* scratch) const override {
    const Room room(*this, block, scratch);
    std::fill_n(room.zeros, std::max(block.channels, block.outputs), 0.F);
    int32_t offsets[kMostStepTiles];
    list_offsets({1, 1, 1, kMostStepTiles}, {0, 0, 0, room.pitch}, offsets);
    const int64_t strips = ceil_div(block.channels, kStripChannels);
    for (int64_t step = first; step < end; ++step) {
      check_watch();
      const int64_t start = cut(tiles_, steps, step), tiles = cut(tiles_, steps, step + 1) - start;
      for (int64_t i = 0; i < tiles; ++i) read_tile(factors, block, room, start + i, i);
      for (int64_t output = 0; output < block.outputs; output += gemm().panel) {
        const int64_t columns = std::min(gemm().panel, block.outputs - output);
        const int64_t width = round_up(columns, gemm().lanes);
        winograd().gradients(room.pixels, tiles, output, columns, room.dy, room.dy_stride);
        for (int64_t strip = 0; strip < strips; ++strip) {
          const int64_t channel = cut(block.channels, strips, strip, kTileRows);
          const int64_t rows = cut(block.channels, strips, strip + 1, kTileRows) - channel;
          multiply(room, channel, {rows, width, tiles, nullptr, offsets});
          winograd().filter_gradients({room.products, room.product_stride, rows, width,
                                       sums + channel * block.pitch + output, block.pitch,
                                       block.channels * block.pitch, step > first});
        }
      }
    }
  }

 private:
  // Each stride is from one position to the next.
  struct Room : Shelves {
    Room(const WinogradSums& of, const FilterBlock& block, std::byte* scratch)
        : Shelves(scratch),
          tiles(ceil_div(of.tiles_, of.steps)),
          pitch(odd_lines(block.channels)),
          x_stride(odd_lines(tiles * pitch)),
          dy_stride(odd_lines(tiles * gemm().panel)),
          product_stride(odd_lines(std::min(block.channels, kStripChannels) * gemm().panel)),
          x(take<float>(kPositions * x_stride)),
          dy(take<float>(kPositions * dy_stride)),
          products(take<float>(kPositions * product_stride)),
          zeros(take<float>(std::max(block.channels, block.outputs))),
          pixels(take<const float*>(tiles * kTileSide * kTileSide)) {}

    int64_t tiles, pitch, x_stride, dy_stride, product_stride;
    float *x, *dy, *products, *zeros;
    const float** pixels;  // Of dy.
  };

  // Transforms a tile's x and lists its pixels of dy, as the step's tile `place`.
  void read_tile(const FilterFactors& factors, const FilterBlock& block, const Room& room,
                 int64_t index, int64_t place) const {
    const int64_t image = index / (down_ * across_);
    const int64_t top = index / across_ % down_ * kTileSide, left = index % across_ * kTileSide;
    WinogradTile tile;
    tile.gains = room.zeros;
    std::ranges::fill(tile.probes, room.zeros);
    const float** dy = room.pixels + place * kTileSide * kTileSide;
    for (int64_t i = 0; i < kUnderSide; ++i) {
      for (int64_t j = 0; j < kUnderSide; ++j) {
        const int64_t y = top + i - lines_.before, x = left + j - pixels_.before;
        // What no window reads is left out: it might be huge.
        const bool is_read = y >= 0 && y < lines_.input && top + i < lines_.output + 2 && x >= 0 &&
                             x < pixels_.input && left + j < pixels_.output + 2;
        tile.pixels[i * kUnderSide + j] = is_read
                                              ? factors.x + image * factors.strides[1] +
                                                    y * factors.strides[2] + x * factors.strides[3]
                                              : room.zeros;
      }
    }
    for (int64_t y = top; y < top + kTileSide; ++y) {
      for (int64_t x = left; x < left + kTileSide; ++x) {
        *dy++ = y < lines_.output && x < pixels_.output
                    ? row_of<float>(factors.dy, (image * lines_.output + y) * pixels_.output + x)
                    : room.zeros;
      }
    }
    Energies unused;
    winograd().input(tile, 0, block.channels, room.x + place * room.pitch, room.x_stride, unused);
  }

  // One product for each position, of the channels from `channel` on.
  static void multiply(const Room& room, int64_t channel, FloatProduct product) {
    const float* a[kStripChannels];
    float* c[kStripChannels];
    for (int64_t i = 0; i < product.rows; ++i) {
      a[i] = room.x + channel + i;
      c[i] = room.products + i * product.columns;
    }
    product.a = a;
    product.c = c;
    product.ahead_bytes = room.x_stride * 4;
    for (int64_t position = 0; position < kPositions; ++position) {
      product.a_shift = position * room.x_stride;
      product.b = room.dy + position * room.dy_stride;
      product.c_shift = position * room.product_stride;
      product.ahead = room.x + (position + 1) % kPositions * room.x_stride;
      gemm().multiply(product);
    }
  }

  PixelAxis lines_, pixels_;
  int64_t down_, across_, tiles_;
};

}  // namespace

std::unique_ptr<FilterSums> winograd_sums(const FilterShape& shape, int64_t near_bytes) {
  const auto suits = [](const PixelAxis& a) {
    return a.size == 3 && a.stride == 1 && a.dilation == 1 && a.input >= a.size;
  };
  const PixelAxes& axes = shape.axes;
  if (shape.groups > 1 || shape.channels < kLineFloats || axes[0] != PixelAxis{} ||
      !axes[1].is_pointwise() || !suits(axes[2]) || !suits(axes[3]))
    return nullptr;
  return std::make_unique<WinogradSums>(shape, near_bytes);
}

}  // namespace rabbet::cpu
