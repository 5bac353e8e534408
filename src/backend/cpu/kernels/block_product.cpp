// Products with weights that are quantized in blocks.
#include <algorithm>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/block_panels.h"
#include "backend/cpu/parts/epilogue.h"
#include "backend/cpu/simd/block_products.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// Up to so many rows, reading the codes for each costs less than unpacking them for a whole tile.
constexpr int64_t kMostStreamedRoundedRows = 5, kMostStreamedFloatRows = 3;
// So many rows share the unpacking of a piece, and so many streamed sums go to the epilogue at
// once.
constexpr int64_t kMostTiledRows = 128, kStreamedColumns = 1024;
// Estimates: a byte that comes from memory, a value that is rounded, and how many products of bytes
// take as long as one of floats.
constexpr double kStreamedByteSeconds = 1e-10, kPreparedValueSeconds = 2e-10, kRoundedSpeedUp = 3;

// How the work is cut: into units of so many rows and columns.
struct BlockWork {
  BlockWork(const Graph& graph, const Node& node, int threads)
      : BlockWork(graph, node, threads, *block_layout(graph, node)) {}
  BlockWork(const Graph& graph, const Node& node, int threads, const BlockLayout& layout)
      : layout(layout),
        rounded(node.as<BlockMatMul>()->int8),
        depth(graph.shape(node.inputs[0]).back()),
        rows(graph.type(node.inputs[0]).size() / depth),
        columns(graph.shape(node.outputs[0]).back()),
        streams(rows <= (rounded ? kMostStreamedRoundedRows : kMostStreamedFloatRows)),
        unit_rows(std::min(rows, kMostTiledRows)),
        unit_columns(gemm().lanes * (streams ? 1 : kBlockTilePanels)) {
    while (unit_rows > 2 * kBlockTileRows && threads > 1 && units() < kAmplePieces * threads)
      unit_rows = round_up(unit_rows / 2, kBlockTileRows);
  }

  int64_t column_units() const { return ceil_div(columns, unit_columns); }
  int64_t units() const { return ceil_div(rows, unit_rows) * column_units(); }
  int64_t padded(int64_t count) const { return streams ? count : round_up(count, kBlockTileRows); }
  BlockRows block_rows(std::byte* memory) const { return {memory, padded(rows), rounded}; }

  int64_t rows_bytes() const {
    return round_up(layout.depth / kBlockValues * padded(rows) * block_rows(nullptr).block_bytes(),
                    kAlignment);
  }
  int64_t sums_bytes() const {
    return 4 * padded(unit_rows) *
           (streams ? std::min(kStreamedColumns, round_up(columns, kLineFloats)) : unit_columns);
  }
  // Each task that streams prepares the rows for itself; one of tiles unpacks a piece.
  int64_t own_bytes() const {
    return streams ? rows_bytes() : kPieceValues * unit_columns * (rounded ? 1 : 4);
  }
  double seconds() const {
    const double products = static_cast<double>(rows * columns) * static_cast<double>(layout.depth);
    return static_cast<double>(block_panel_bytes(layout, columns)) * kStreamedByteSeconds +
           multiply_seconds(products) / (rounded ? kRoundedSpeedUp : 1);
  }

  BlockLayout layout;
  bool rounded;
  int64_t depth, rows, columns;
  bool streams;
  int64_t unit_rows, unit_columns;
};

class BlockProductKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    return stage.anchor.as<BlockMatMul>() && !stage.prologue && is_float_stage(graph, stage) &&
           block_layout(graph, stage.anchor);
  }

  static Layout layout(const Graph&, const Stage& stage, ValueId value) {
    return value == stage.anchor.inputs[0] ? Layout::rows : Layout::any;
  }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    const BlockWork work(graph, stage.anchor, 1);
    const int64_t scratch = work.sums_bytes() + work.own_bytes() + Mapper::kUsualScratchBytes;
    return {work.seconds() + neighbour_seconds(graph, stage),
            scratch + (work.streams ? 0 : work.rows_bytes()),
            block_panel_bytes(work.layout, work.columns)};
  }

  explicit BlockProductKernel(const Site& site)
      : work_(site.graph, site.stage.anchor, site.threads),
        panels_(pack_block_panels(site, work_.layout)) {
    refit(site);
  }

  bool refit(const Site& site) final {
    const Node& node = site.stage.anchor;
    work_ = BlockWork(site.graph, node, site.threads, work_.layout);
    x_ = Matrix(site.operand(node.inputs[0]), site.graph.shape(node.inputs[0]));
    Mapper::fit_finish(finish_, site);
    tasks = site.split(work_.seconds(), work_.units());
    scratch_bytes = work_.sums_bytes() + work_.own_bytes() + finish_->scratch_bytes();
    const double preparing = static_cast<double>(work_.rows * work_.depth) * kPreparedValueSeconds;
    early_tasks = work_.streams ? 0 : site.split(preparing, ceil_div(work_.rows, kBlockTileRows));
    shared_bytes = work_.streams ? 0 : work_.rows_bytes();
    return true;
  }

  void run_early(const Worker& worker, int64_t task) const override {
    const BlockRows all = work_.block_rows(worker.shared);
    const int64_t end = cut(work_.rows, early_tasks, task + 1, kBlockTileRows);
    prepare(worker, all, cut(work_.rows, early_tasks, task, kBlockTileRows), end);
    for (int64_t b = 0; end == work_.rows && b < work_.layout.depth / kBlockValues; ++b)
      std::fill(all.at(end, b), all.at(0, b + 1), std::byte{0});
  }

  void run(const Worker& worker, int64_t task) const override {
    auto* const sums = reinterpret_cast<float*>(worker.scratch);
    std::byte* const own = worker.scratch + work_.sums_bytes();
    const Worker finishing = worker.after(work_.sums_bytes() + work_.own_bytes());
    const BlockRows x = work_.block_rows(work_.streams ? own : worker.shared);
    if (work_.streams) prepare(worker, x, 0, work_.rows);
    const int64_t across = work_.column_units(), end = cut(work_.units(), tasks, task + 1);
    Pace pace;
    for (int64_t unit = cut(work_.units(), tasks, task); unit < end;) {
      const int64_t row = unit / across * work_.unit_rows,
                    column = unit % across * work_.unit_columns;
      const int64_t rows = std::min(work_.unit_rows, work_.rows - row);
      const int64_t units =
          work_.streams ? std::min(end - unit, kStreamedColumns / work_.unit_columns) : 1;
      const BlockProduct product{work_.layout, panels_ + column * work_.layout.column_bytes(),
                                 x.from(row), rows, sums};
      if (work_.streams) {
        block_products().stream(product, units);
      } else {
        block_products().tiles(product, own);
      }
      const int64_t width = units * work_.unit_columns;
      finish_->run(finishing, row, rows, column, std::min(width, work_.columns - column),
                   {worker.scratch, width * 4, 4});
      pace(width * work_.depth);
      unit += units;
    }
  }

 private:
  void prepare(const Worker& worker, const BlockRows& to, int64_t first, int64_t end) const {
    for (int64_t row = first; row < end; ++row) {
      const auto* from = reinterpret_cast<const float*>(x_.rows_from(worker, row).data);
      block_products().prepare(work_.layout, from, work_.depth, to.from(row));
    }
  }

  BlockWork work_;
  const std::byte* panels_;
  Matrix x_;
  std::optional<Mapper> finish_;
};

}  // namespace

const Family kBlockProductFamily = Family::of<BlockProductKernel>();

}  // namespace rabbet::cpu
