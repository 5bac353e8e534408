// The geometry that convolutions, pools and matrix products have in common.
#pragma once

#include <numeric>

#include "backend/cpu/kernel.h"

namespace rabbet::cpu {

// The kernels take a batch, up to three spatial axes, and channels.
constexpr size_t kMostWindowedRank = 5;
// A picture has at most so many channels, too few for loops along them.
constexpr int64_t kPictureChannels = 4;
// An estimate for starting a band.
constexpr double kBandSeconds = 2e-7;
// Grid::Overheads::column for a panel that is read as it lies: it costs as much as two tiles.
constexpr double kPanelOverhead = 12;

// A Conv or a Pool, a MatMul (with no window), or one phase of a ConvTranspose.
struct Convolution {
  Shape input, output;
  Window window;  // `before` may be negative, and `after` is unused.
  int64_t groups = 1;
  // [O, size..., C / groups], or a MatMul's factor as it lies; empty unless they are constant.
  Constant filters;
  // Where the output lies in the stage's results: from `phase` on, every `spacing` pixels.
  Dims phase, spacing;
  // Where its taps lie in the stage's filters, likewise.
  Dims first_tap, tap_spacing;
  bool has_batches = false;  // A MatMul's factor is several matrices.

  int64_t rows() const { return product(std::span(output).first(output.size() - 1)); }
  int64_t columns() const { return output.back(); }
  int64_t depth() const { return product(window.size) * input.back() / groups; }
  bool is_depthwise() const { return groups == input.back() && groups == columns() && groups > 1; }
  // Each output pixel reads one input pixel.
  bool is_pointwise() const;
  // The part of a result, or of an epilogue's operand, that lies beside the output.
  Operand beside_output(Operand operand) const;
  // Filters that are not constant, as [O, size..., C / groups].
  Operand filters_of_run(const Site& site) const;

 private:
  // Of extents that have been checked.
  static int64_t product(std::span<const int64_t> extents) {
    return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
  }
};

// A MatMul's factor [..., K, N] as filters [N, K].
Constant as_filters(const Constant& factor);

// For a stage whose anchor is a Conv, Pool or MatMul.
Convolution convolution_of(const Graph& graph, const Stage& stage);
// The same without the taps of a dilated window that meet only padding, as happens on small maps.
Convolution trimmed_convolution_of(const Graph& graph, const Stage& stage);
// A ConvTranspose is one ordinary convolution for each phase of its stride.
std::vector<Convolution> phases_of(const Graph& graph, const Stage& stage);

// Empty unless the anchor slides a window over an image.
std::optional<RowUse> window_rows(const Graph& graph, const Stage& stage);

// What all its products take, padding included.
double direct_seconds(const Convolution& c);
// What bands of so many output rows, if any, add: each reads all the filters again.
double band_seconds(const Convolution& c, int64_t rows, int64_t filter_bytes);

// A matrix of results cut into tasks.
class Grid {
 public:
  struct Share {
    int64_t first_row, end_row, first_column, end_column;
  };
  // What a task pays for each of its rows, counted in columns, and for each of its columns, counted
  // in rows: fetching or transforming a factor, which every task that shares it does again.
  struct Overheads {
    double row = 0, column = 0;
    double again = 0.2;  // The part of those that a thread pays when it has just paid them.
  };
  Grid(const Site& site, double seconds, int64_t rows, int64_t row_granule, int64_t columns,
       Overheads overheads);
  Grid() = default;
  int64_t tasks() const { return row_parts_ * column_parts_ * row_cuts_ * column_cuts_; }
  Share share(int64_t task) const;

 private:
  int64_t rows_ = 0, row_granule_ = 1, columns_ = 0, row_parts_ = 1, column_parts_ = 1;
  int64_t row_cuts_ = 1, column_cuts_ = 1;  // Of each part.
};

// Where the lines of a convolution's images lie among the rows of its results.
class ImageLines {
 public:
  ImageLines() = default;
  explicit ImageLines(const Convolution& c)
      : rows_(c.window.size.empty() ? 0 : c.rows() / (c.output[0] * c.output[1])),
        lines_(c.output[1]) {}

  // Lines [first, end) of one image, across all `columns`.
  Grid::Share band(int64_t image, int64_t first, int64_t end, int64_t columns) const {
    return {(image * lines_ + first) * rows_, (image * lines_ + end) * rows_, 0, columns};
  }

 private:
  int64_t rows_ = 0, lines_ = 0;  // Of one line, and of one image.
};

}  // namespace rabbet::cpu
