// Convolutions of images as one matrix product for each tap, over the pixels for which that tap is
// not padding. It suits many channels on a map that is small beside the window.
#include <algorithm>
#include <utility>

#include "backend/cpu/families.h"
#include "backend/cpu/kernels/product.h"
#include "backend/cpu/parts/epilogue.h"
#include "backend/cpu/parts/paired_filters.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// Each tap loads and stores its sums, which only so many channels pay for.
constexpr int64_t kLeastTapChannels = 32;
// The kernel is chosen if its estimate is below this share of the direct product's.
constexpr double kTapsMargin = 0.95;
// Estimates, in products: a sum's load and store for one tap, and its first and last pass.
constexpr int64_t kTapOverhead = 8;
constexpr double kOuterPassesOverhead = 12;
constexpr Grid::Overheads kTapsOverheads{.row = 0.3, .column = kPanelOverhead};
// The columns of a block whose sums wait in the scratch for the rest of an epilogue.
constexpr int64_t kTapColumns = 128;

struct Stretch {
  int64_t first, end;
};

// The outputs along an axis for which a tap meets the input.
Stretch outputs_reached(const Convolution& c, size_t axis, int64_t tap) {
  const Window& w = c.window;
  const int64_t start = tap * w.dilations[axis] - w.before[axis];
  const auto outputs_before = [&](int64_t input) {
    return std::min(ceil_div(std::max<int64_t>(input - start, 0), w.strides[axis]),
                    c.output[axis + 1]);
  };
  return {outputs_before(0), outputs_before(c.input[axis + 1])};
}

double taps_seconds(const Convolution& c) {
  auto pairs = static_cast<double>(c.output[0]);
  for (size_t axis = 0; axis < 2; ++axis) {
    int64_t total = 0;
    for (int64_t tap = 0; tap < c.window.size[axis]; ++tap) {
      const auto [first, end] = outputs_reached(c, axis, tap);
      total += end - first;
    }
    pairs *= static_cast<double>(total);
  }
  return multiply_seconds((pairs * static_cast<double>(c.input.back() + kTapOverhead) +
                           kOuterPassesOverhead * static_cast<double>(c.rows())) *
                          static_cast<double>(packed_size(1, c.columns())));
}

// A block's pixels stay in the second cache while all the panels pass over them.
int64_t tap_block_rows(const Convolution& c) {
  return std::min(c.rows(), std::clamp<int64_t>(cache_bytes() / 2 / (4 * c.input.back()),
                                                kLeastBlockRows, kMostBlockRows));
}

int64_t taps_widened_bytes(const Convolution& c, const Stage& stage) {
  return widened_bytes(stage, packed_element_bytes(c.filters), c.rows(), c.input.back(),
                       c.columns());
}

class TapsKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const auto* conv = stage.anchor.as<Conv>();
    if (conv == nullptr || conv->groups != 1 || conv->window.size.size() != 2 ||
        count(conv->window.size) == 1 ||
        graph.shape(stage.anchor.inputs[0]).back() < kLeastTapChannels ||
        !graph.constant(stage.anchor.inputs[1]) || stage.prologue || !is_float_stage(graph, stage))
      return false;
    const Convolution c = trimmed_convolution_of(graph, stage);
    return taps_seconds(c) <
           kTapsMargin * direct_seconds(c) * (suits_pairs(c, stage) ? kPairedShare : 1);
  }

  static constexpr auto layout = product_layout;
  static constexpr auto row_use = window_rows;

  static Cost cost(const Graph& graph, const Stage& stage, int64_t rows) {
    const Convolution c = trimmed_convolution_of(graph, stage);
    const int64_t weights =
        packed_size(c.depth(), c.columns()) * packed_element_bytes(c.filters) + c.columns() * 4;
    return {taps_seconds(c) + neighbour_seconds(graph, stage) + band_seconds(c, rows, weights),
            tap_block_rows(c) * kTapColumns * 4 + taps_widened_bytes(c, stage) +
                Mapper::kUsualScratchBytes,
            weights};
  }

  explicit TapsKernel(const Site& site)
      : TapsKernel(site, trimmed_convolution_of(site.graph, site.stage)) {}

  TapsKernel(const Site& site, const Convolution& c)
      : c_(c),
        source_(site.operand(site.stage.anchor.inputs[0])),
        epilogue_(site, c,
                  {.scale = true,
                   .residual = true,
                   .slopes = true,
                   .hard_swish = true,
                   .activation = true}),
        filters_(pack_filters(site, c.filters, epilogue_.scale, {})),
        grid_(site, taps_seconds(c), c.rows(), kTileRows, panels(), kTapsOverheads),
        most_rows_(tap_block_rows(c)),
        sums_bytes_(epilogue_.rest ? most_rows_ * kTapColumns * 4 : 0),
        widened_bytes_(taps_widened_bytes(c, site.stage)) {
    tasks = grid_.tasks();
    scratch_bytes = sums_bytes_ + widened_bytes_ + epilogue_.scratch_bytes();
  }

  void run(const Worker& worker, int64_t task) const override {
    compute(worker, grid_.share(task));
  }

  void run_rows(const Worker& worker, int64_t image, int64_t first, int64_t end) const override {
    const int64_t line = image * c_.output[1];
    compute(worker, {(line + first) * c_.output[2], (line + end) * c_.output[2], 0, panels()});
  }

 private:
  int64_t panels() const { return ceil_div(c_.columns(), gemm().panel); }

  void compute(const Worker& worker, const Grid::Share& share) const {
    const int64_t rows = share.end_row - share.first_row;
    const int64_t blocks = ceil_div(rows, most_rows_);
    const int64_t end = std::min(share.end_column * gemm().panel, c_.columns());
    const int64_t columns = epilogue_.rest ? kTapColumns : c_.columns();
    Pace pace;
    for (int64_t i = 0; i < blocks; ++i) {
      for (int64_t column = share.first_column * gemm().panel; column < end; column += columns) {
        block(worker,
              {share.first_row + cut(rows, blocks, i), share.first_row + cut(rows, blocks, i + 1)},
              column, std::min(columns, end - column), pace);
      }
    }
  }

  // The sums start as bias and residual, take each tap where they lie, and are finished there.
  void block(const Worker& worker, Stretch rows, int64_t column, int64_t columns,
             Pace& pace) const {
    const int64_t height = rows.end - rows.first;
    float* sums[kMostBlockRows];
    const float* residual[kMostBlockRows];
    if (epilogue_.rest) {
      for (int64_t i = 0; i < height; ++i)
        sums[i] = reinterpret_cast<float*>(worker.scratch) + i * columns;
    } else {
      epilogue_.out.list(worker, rows.first, height, column, static_cast<void*>(sums));
    }
    if (epilogue_.residual)
      epilogue_.residual->list(worker, rows.first, height, column, static_cast<void*>(residual));
    Finish finish = epilogue_.finish.from(column);
    const PackedFloats b = filters_.after(column * c_.depth(), column);
    auto* widened =
        widened_bytes_ > 0 ? reinterpret_cast<float*>(worker.scratch + sums_bytes_) : nullptr;
    gemm().multiply({height,
                     columns,
                     0,
                     sums,
                     nullptr,
                     nullptr,
                     sums,
                     epilogue_.residual ? residual : nullptr,
                     {.bias = std::exchange(finish.bias, nullptr)}});
    const int64_t channels = c_.input.back();
    for (int64_t tap = 0; tap < c_.depth() / channels; ++tap) {
      pace(columns * channels);
      const float* a[kMostBlockRows];
      float* c[kMostBlockRows];
      if (const int64_t some = list(worker, rows, tap, sums, a, c); some > 0) {
        gemm().multiply({.rows = some,
                         .columns = columns,
                         .depth = channels,
                         .a = a,
                         .b = b,
                         .c = c,
                         .residual = c,
                         .b_before = tap * channels,
                         .b_after = c_.depth() - (tap + 1) * channels,
                         .widened = widened});
      }
    }
    gemm().multiply({height, columns, 0, sums, nullptr, nullptr, sums, sums, finish});
    if (epilogue_.rest)
      epilogue_.rest->run(worker.after(sums_bytes_ + widened_bytes_), rows.first, height, column,
                          columns, {worker.scratch, columns * 4, 4});
  }

  // The input pixels that a tap meets, and the sums that they go to; gives how many.
  int64_t list(const Worker& worker, Stretch rows, int64_t tap, float* const* sums, const float** a,
               float** c) const {
    const Window& w = c_.window;
    const int64_t ky = tap / w.size[1], kx = tap % w.size[1], width = c_.output[2];
    const Stretch down = outputs_reached(c_, 0, ky), across = outputs_reached(c_, 1, kx);
    int64_t found = 0;
    for (int64_t line = rows.first / width; line * width < rows.end; ++line) {
      const int64_t y = line % c_.output[1], start = line * width;
      if (y < down.first || y >= down.end) continue;
      const float* pixels = source_.row<float>(
          worker, line / c_.output[1], y * w.strides[0] + ky * w.dilations[0] - w.before[0]);
      for (int64_t x = std::max(across.first, rows.first - start);
           x < std::min(across.end, rows.end - start); ++x) {
        a[found] =
            pixels + (x * w.strides[1] + kx * w.dilations[1] - w.before[1]) * source_.strides[2];
        c[found++] = sums[start + x - rows.first];
      }
    }
    return found;
  }

  Convolution c_;
  Operand source_;
  Epilogue epilogue_;
  PackedFloats filters_;
  Grid grid_;
  int64_t most_rows_, sums_bytes_, widened_bytes_;
};

}  // namespace

const Family kTapsFamily = Family::of<TapsKernel>();

}  // namespace rabbet::cpu
