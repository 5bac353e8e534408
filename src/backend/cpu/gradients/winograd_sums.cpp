// The gradient of 3x3 filters by Winograd's F(3x3, 4x4): a 4x4 tile of dy and the 6x6 pixels of x
// under it take 36 products for each pair of channels instead of 144. A step is some tiles.
// Every tap sums nearly every pixel anyway, so there are no outliers to keep apart.
#include <algorithm>

#include "backend/cpu/gradients/filter_sums.h"
#include "backend/cpu/simd/turned_products.h"
#include "backend/cpu/simd/winograd.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

constexpr int64_t kTileSide = 4, kUnderSide = 6, kPositions = kUnderSide * kUnderSide;
// The scratch has 36 of each factor. These bound a step's tiles, its panel of dy, and a block's
// channels; one more channel is taken for so many bytes of the cache.
constexpr int64_t kMostStepTiles = 128, kMostPanelFloats = 4096, kMostChannels = 64;
constexpr int64_t kNearBytesPerChannel = 2048;
// Estimates: each transform of one channel takes as long as so many products.
constexpr double kInputInProducts = 400, kGradientInProducts = 300, kFilterInProducts = 200;
// So many outputs share the transform of a block's x.
constexpr int64_t kUsualOutputs = 256;

class WinogradSums : public FilterSums {
 public:
  WinogradSums(const FilterShape& shape, int64_t near_bytes)
      : lines_(shape.axes[2]),
        pixels_(shape.axes[3]),
        down_(ceil_div(lines_.output, kTileSide)),
        across_(ceil_div(pixels_.output, kTileSide)),
        tiles_(shape.axes[1].output * down_ * across_) {
    steps = ceil_div(tiles_, std::min(kMostStepTiles, kMostPanelFloats / gemm().panel));
    widest = std::min(near_bytes / kNearBytesPerChannel, kMostChannels);
    const double tile =
        kPositions +
        kInputInProducts / static_cast<double>(std::min(shape.outputs, kUsualOutputs)) +
        kGradientInProducts / static_cast<double>(std::min(shape.channels, kMostChannels));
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

    for (int64_t step = first; step < end; ++step) {
      check_watch();
      const int64_t start = cut(tiles_, steps, step), tiles = cut(tiles_, steps, step + 1) - start;
      for (int64_t i = 0; i < tiles; ++i) read_tile(factors, block, room, start + i, i);
      for (int64_t output = 0; output < block.outputs; output += gemm().panel) {
        const int64_t columns = std::min(gemm().panel, block.outputs - output);
        const int64_t width = round_up(columns, gemm().lanes);
        winograd().gradients(room.pixels, tiles, output, columns, room.dy, room.dy_stride);
        multiply(room, {.rows = block.channels, .columns = width, .depth = tiles, .pitch = width});
        winograd().filter_gradients({room.products, room.product_stride, block.channels, width,
                                     sums + output, block.pitch, block.channels * block.pitch,
                                     step > first});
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
          product_stride(odd_lines(block.channels * gemm().panel)),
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

  // One product for each position.
  static void multiply(const Room& room, TurnedProduct p) {
    p.next_a = {room.x, room.pitch};
    for (int64_t position = 0; position < kPositions; ++position) {
      p.a = p.next_a;
      p.next_a.data = room.x + (position + 1) % kPositions * room.x_stride;
      p.b = {room.dy + position * room.dy_stride, p.columns};
      p.c = room.products + position * room.product_stride;
      turned_products().multiply(p);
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
