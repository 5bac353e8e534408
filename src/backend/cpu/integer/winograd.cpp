// 3x3 convolutions of bytes by Winograd's method, where no instruction sums four products exactly.
#include <algorithm>

#include "backend/cpu/families.h"
#include "backend/cpu/integer/requantize.h"
#include "backend/cpu/parts/bytes.h"
#include "backend/cpu/parts/epilogue.h"
#include "backend/cpu/parts/patches.h"
#include "backend/cpu/simd/byte_winograd.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// A block has enough tiles to pay for transforming the filters, and more while they take one part
// in so many of the second cache.
constexpr int64_t kLeastByteTiles = 9 * kTileGroup, kMostByteTiles = 20 * kTileGroup;
constexpr int64_t kTileCacheParts = 4;
// Results wait for the rest of an epilogue in a block of about so many bytes.
constexpr int64_t kTileResultBytes = 32 << 10;

// Estimates, in products of pairs: transforming a pair of filters, a tile's channel of inputs, and
// its column of results.
constexpr int64_t kPairTransform = 40, kChannelTransform = 24, kColumnTransform = 50;
// The kernel is chosen if its estimate is below this share of the direct product's.
constexpr double kByteWinogradMargin = 0.85;
constexpr Grid::Overheads kByteTileOverheads{.row = 0.7, .column = 3};

// The tiles are the output pixels of a window of 4x4 with a stride of 2.
Convolution tiles_of(Convolution c) {
  c.window.size = {4, 4};
  c.window.strides = {2, 2};
  for (const size_t axis : {1, 2}) c.output[axis] = ceil_div(c.output[axis], 2);
  return c;
}

// For bands of so many rows, or for all if that is 0.
ByteTiles largest_block(const Convolution& tiles, int64_t rows) {
  const int64_t channels = tiles.input.back();
  const int64_t all = (rows > 0 ? ceil_div(rows, 2) : tiles.output[1]) * tiles.output[2];
  const int64_t fitting = cache_bytes() / kTileCacheParts / (32 * channels);
  return {std::min(all, std::clamp(fitting, kLeastByteTiles, kMostByteTiles)), channels};
}

double byte_winograd_seconds(const Convolution& tiles, int64_t rows) {
  const auto [each, channels, unused] = largest_block(tiles, rows);
  const auto columns = static_cast<double>(round_up(tiles.columns(), byte_routines().panel));
  const double for_pair = 16 + static_cast<double>(kPairTransform) / static_cast<double>(each);
  return multiply_seconds(
      static_cast<double>(tiles.rows()) *
      (columns * (static_cast<double>(channels) / 2 * for_pair + kColumnTransform) +
       static_cast<double>(channels * kChannelTransform)));
}

class ByteWinogradKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const auto* conv = stage.anchor.as<Conv>();
    if (conv == nullptr || stage.anchor.inputs.size() != 4 || stage.frugal || has_dot_products() ||
        byte_winograd().multiply == nullptr || conv->groups != 1 ||
        conv->window.size != Dims{3, 3} || conv->window.strides != Dims{1, 1} ||
        conv->window.dilations != Dims{1, 1} || !kByteProductFamily.supports(graph, stage)) {
      return false;
    }
    const Convolution c = convolution_of(graph, stage);
    return c.input.back() % 2 == 0 && c.input.back() <= kMostTileChannels &&
           byte_winograd_seconds(tiles_of(c), 0) <
               kByteWinogradMargin * kByteProductFamily.cost(graph, stage, 0).seconds;
  }

  static Layout layout(const Graph& graph, const Stage& stage, ValueId value) {
    return kByteProductFamily.layout(graph, stage, value);
  }

  static std::optional<RowUse> row_use(const Graph& graph, const Stage& stage) {
    std::optional<RowUse> use = window_rows(graph, stage);
    if (use) use->granule = 2;
    return use;
  }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t rows) {
    const Convolution tiles = tiles_of(convolution_of(graph, stage));
    const ByteTiles block = largest_block(tiles, rows);
    return {byte_winograd_seconds(tiles, rows),
            Patches::estimate_scratch(tiles, stage, block.tiles, 2) + block.transformed_bytes() +
                block.filter_bytes(byte_routines().panel) + kTileResultBytes,
            kByteProductFamily.cost(graph, stage, 0).weight_bytes};
  }

  explicit ByteWinogradKernel(const Site& site)
      : ByteWinogradKernel(site, convolution_of(site.graph, site.stage)) {}

  ByteWinogradKernel(const Site& site, const Convolution& c)
      : a_(c, ByteForm::pairs),
        panel_(byte_routines().panel),
        height_(c.output[1]),
        width_(c.output[2]),
        zero_(site.operand(site.stage.anchor.inputs[2])),
        filters_(pack_byte_filters(site, a_, c.filters,
                                   site.graph.constant(site.stage.anchor.inputs[3]))),
        remainder_(take_epilogue(site, a_, finish_)) {
    const Convolution tiles = tiles_of(c);
    const uint8_t flip = flip_of(zero_.dtype);
    const auto widen = [this, flip](const Worker& worker, int64_t /*row*/, Block to, Block from,
                                    int64_t rows, int64_t columns) {
      const uint8_t zero = *zero_.data<uint8_t>(worker) ^ flip;
      byte_routines().widen(to, from, rows, columns, flip, zero);
    };
    largest_ = largest_block(tiles, site.stage.rows);
    patches_ = Patches(site, tiles, largest_.tiles, {.size = 2, .copy = widen});
    remainder_.fit(site, c);
    lines_ = ImageLines(tiles);
    const int64_t panels = ceil_div(a_.each, panel_);
    grid_ = Grid(site, byte_winograd_seconds(tiles, 0), tiles.rows(), tiles.output[2], panels,
                 kByteTileOverheads);
    tasks = grid_.tasks();
    // Without a rest, one row takes the results that lie beyond the image.
    const int64_t panel_bytes =
        (remainder_.rest ? 4 * largest_.tiles : 1) * panel_ * finish_.size();
    block_panels_ = std::clamp<int64_t>(kTileResultBytes / panel_bytes, 1, panels);
    inputs_at_ = patches_.scratch_bytes() + kAlignment;
    filters_at_ = inputs_at_ + round_up(largest_.transformed_bytes(), kAlignment);
    results_at_ = filters_at_ + largest_.filter_bytes(panel_);
    rest_at_ = results_at_ + round_up(block_panels_ * panel_bytes, kAlignment);
    scratch_bytes = rest_at_ + remainder_.scratch_bytes();
  }

  void run(const Worker& worker, int64_t task) const override {
    compute(worker, grid_.share(task));
  }

  void run_rows(const Worker& worker, int64_t image, int64_t first, int64_t end) const override {
    compute(worker, lines_.band(image, first / 2, ceil_div(end, 2), ceil_div(a_.each, panel_)));
  }

 private:
  // The upper or the lower pixels of neighbouring tiles of a block.
  struct PixelRun {
    int64_t tile, tiles, lower;
    int64_t row, pixels;  // Among the result's; only those within the image count.

    int64_t first_waiting() const { return 4 * tile + lower * 2 * tiles; }
  };

  void for_each_run(int64_t first, int64_t tiles, auto visit) const {
    const int64_t across = ceil_div(width_, 2), down = ceil_div(height_, 2);
    for (int64_t tile = 0, n = 0; tile < tiles; tile += n) {
      const int64_t line = (first + tile) / across, x = (first + tile) % across * 2;
      n = std::min(tiles - tile, across - x / 2);
      for (int64_t lower = 0; lower < 2; ++lower) {
        const int64_t y = line % down * 2 + lower, row = (line / down * height_ + y) * width_ + x;
        visit(PixelRun{tile, n, lower, row, y < height_ ? std::min(2 * n, width_ - x) : 0});
      }
    }
  }

  // Where the results go, for the columns from `column` on.
  void list_results(const Worker& worker, int64_t first, int64_t tiles, int64_t column,
                    std::byte** c) const {
    std::byte* const waiting = worker.scratch + results_at_;
    for_each_run(first, tiles, [&](const PixelRun& run) {
      std::byte* line[2 * kMostByteTiles];
      if (remainder_.rest) {
        list_addresses(static_cast<void*>(line), waiting + run.first_waiting() * waiting_pitch(),
                       2 * run.tiles, waiting_pitch());
      } else {
        remainder_.out.list(worker, run.row, run.pixels, column, static_cast<void*>(line));
        std::fill(line + run.pixels, line + 2 * run.tiles, waiting);
      }
      for (int64_t i = 0; i < run.tiles; ++i)
        std::copy_n(line + 2 * i, 2, c + 4 * (run.tile + i) + 2 * run.lower);
    });
  }

  int64_t waiting_pitch() const { return block_panels_ * panel_ * finish_.size(); }

  // A share's rows count tiles, and its columns panels.
  void compute(const Worker& worker, const Grid::Share& share) const {
    const std::byte* corners[kMostByteTiles];
    std::byte* c[4 * kMostByteTiles];
    ByteTiles block{0, largest_.channels, reinterpret_cast<int16_t*>(worker.scratch + inputs_at_)};
    Pace pace;
    for (int64_t tile = share.first_row; tile < share.end_row; tile += block.tiles) {
      block.tiles = patches_.gather(worker, tile, share.end_row, static_cast<void*>(corners));
      byte_winograd().transform(block, corners, patches_.offsets()[4 * block.channels]);
      for (int64_t unit = share.first_column; unit < share.end_column; unit += block_panels_) {
        const int64_t column = unit * panel_;
        const int64_t end =
            std::min(std::min(unit + block_panels_, share.end_column) * panel_, a_.each);
        list_results(worker, tile, block.tiles, column, c);
        byte_winograd().multiply(
            block, {.columns = end - column,
                    .b = reinterpret_cast<const int8_t*>(filters_.weights) + column * a_.depth,
                    .b_zeros = filters_.zeros,
                    .c = c,
                    .first = column,
                    .finish = finish_,
                    .scratch = worker.scratch + filters_at_});
        if (remainder_.rest) finish_rest(worker, tile, block.tiles, column, end - column);
        pace((end - column) * (a_.depth + block.tiles));
      }
    }
  }

  void finish_rest(const Worker& worker, int64_t first, int64_t tiles, int64_t column,
                   int64_t columns) const {
    for_each_run(first, tiles, [&](const PixelRun& run) {
      if (run.pixels == 0) return;
      std::byte* const from = worker.scratch + results_at_ + run.first_waiting() * waiting_pitch();
      remainder_.rest->run(worker.after(rest_at_), run.row, run.pixels, column, columns,
                           {from, waiting_pitch(), finish_.size()});
    });
  }

  Arrangement a_;
  int64_t panel_, height_, width_;
  Operand zero_;
  ByteFilters filters_;
  Requantize finish_;
  Remainder remainder_;
  ByteTiles largest_;
  Patches patches_;
  Grid grid_;
  ImageLines lines_;
  int64_t block_panels_;
  int64_t inputs_at_, filters_at_, results_at_, rest_at_;  // In the scratch.
};

}  // namespace

const Family kByteWinogradFamily = Family::of<ByteWinogradKernel>();

}  // namespace rabbet::cpu
