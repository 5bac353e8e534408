// dx = dy w, from the packed weights of the product x w' itself. A part of w at a time is decoded
// into the panels of a float product.
#include <algorithm>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/block_panels.h"
#include "backend/cpu/parts/epilogue.h"
#include "backend/cpu/parts/panels.h"
#include "backend/cpu/simd/block_products.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// So many strips take turns on a part of dy, while that is in the cache.
constexpr int64_t kMostStrips = 6;
constexpr int64_t kDecodedBytes = kDepthPiece * kStripValues * 4;
// An estimate: decoding a weight takes as long as its products with so many rows.
constexpr int64_t kDecodingRows = 10;

// The work is cut into units: some rows of dx by one strip of its columns.
struct StripWork {
  StripWork(const Graph& graph, const Node& node, int threads)
      : layout(*block_layout(graph, node)),
        depth(graph.shape(node.inputs[0]).back()),
        rows(graph.type(node.inputs[0]).size() / depth),
        columns(graph.shape(node.outputs[0]).back()),
        strips(ceil_div(columns, kStripValues)),
        row_units(ceil_div(rows, kMostBlockRows)) {
    while (threads > 1 && units() < kAmplePieces * threads && rows / row_units > kLeastBlockRows)
      row_units *= 2;
  }

  int64_t units() const { return row_units * strips; }
  int64_t sums_bytes() const {
    return ceil_div(rows, row_units) * std::min(strips, kMostStrips) * kStripValues * 4;
  }
  double seconds() const {
    return multiply_seconds(static_cast<double>(rows + kDecodingRows * row_units) *
                            static_cast<double>(depth * layout.depth));
  }

  BlockLayout layout;
  int64_t depth, rows, columns;  // The first counts the rows of w.
  int64_t strips, row_units;
};

class BlockGradientKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    return stage.anchor.as<BlockGradient>() && !stage.prologue && is_float_stage(graph, stage) &&
           block_layout(graph, stage.anchor);
  }

  static Layout layout(const Graph&, const Stage& stage, ValueId value) {
    return value == stage.anchor.inputs[0] ? Layout::rows : Layout::any;
  }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    const StripWork work(graph, stage.anchor, 1);
    return {work.seconds() + neighbour_seconds(graph, stage),
            kDecodedBytes + work.sums_bytes() + Mapper::kUsualScratchBytes,
            block_panel_bytes(work.layout, work.depth)};
  }

  explicit BlockGradientKernel(const Site& site)
      : work_(site.graph, site.stage.anchor, site.threads),
        panels_(pack_block_panels(site, work_.layout)),
        dy_(site.operand(site.stage.anchor.inputs[0]),
            site.graph.shape(site.stage.anchor.inputs[0])) {
    Mapper::fit_finish(finish_, site);
    tasks = site.split(work_.seconds(), work_.units());
    scratch_bytes = kDecodedBytes + work_.sums_bytes() + finish_->scratch_bytes();
  }

  void run(const Worker& worker, int64_t task) const override {
    const int64_t end = cut(work_.units(), tasks, task + 1);
    for (int64_t unit = cut(work_.units(), tasks, task); unit < end;) {
      const int64_t across = unit / work_.strips, strip = unit % work_.strips;
      const int64_t strips = std::min({end - unit, work_.strips - strip, kMostStrips});
      const int64_t row = cut(work_.rows, work_.row_units, across);
      compute(worker, row, cut(work_.rows, work_.row_units, across + 1) - row, strip * kStripValues,
              strips * kStripValues);
      unit += strips;
    }
  }

 private:
  void compute(const Worker& worker, int64_t row, int64_t rows, int64_t column,
               int64_t width) const {
    auto* const decoded = reinterpret_cast<float*>(worker.scratch);
    std::byte* const sums = worker.scratch + kDecodedBytes;
    const float* a[kMostBlockRows];
    float* c[kMostBlockRows];
    dy_.list(worker, row, rows, 0, static_cast<void*>(a));
    list_addresses(static_cast<void*>(c), sums, rows, width * 4);
    const BlockLayout& layout = work_.layout;
    FloatProduct product{.rows = rows, .a = a, .b = decoded, .c = c, .ahead = decoded};
    Pace pace;
    for (int64_t first = 0; first < work_.depth; first += kDepthPiece) {
      product.a_shift = first;
      product.depth = std::min(kDepthPiece, work_.depth - first);
      const int64_t height = round_up(product.depth, gemm().lanes);
      product.b_after = height - product.depth;
      product.residual = first > 0 ? c : nullptr;
      for (int64_t at = 0; at < width; at += kStripValues) {
        product.c_shift = at;
        product.columns = std::min(kStripValues, layout.depth - column - at);
        block_products().decode(layout, panels_ + first * layout.column_bytes(), height,
                                column + at, product.columns, decoded);
        gemm().multiply(product);
      }
      pace(product.depth * width);
    }
    finish_->run(worker.after(kDecodedBytes + work_.sums_bytes()), row, rows, column,
                 std::min(width, work_.columns - column), {sums, width * 4, 4});
  }

  StripWork work_;
  const std::byte* panels_;
  Matrix dy_;
  std::optional<Mapper> finish_;
};

}  // namespace

const Family kBlockGradientFamily = Family::of<BlockGradientKernel>();

}  // namespace rabbet::cpu
