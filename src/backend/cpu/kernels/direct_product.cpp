// Matrix products whose second factor is not packed beforehand: all those of float64 and of plain
// integers, and those of float32 whose shapes would leave the usual tiles mostly empty or waiting.
#include <algorithm>

#include "backend/cpu/families.h"
#include "backend/cpu/kernels/product.h"
#include "backend/cpu/parts/sink.h"
#include "backend/cpu/simd/direct_products.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// The second factor is read where it lies by so few rows, or if it takes so few bytes.
constexpr int64_t kFewDirectRows = 12, kNearFactorBytes = 16 << 10;
// So many of its rows are then read side by side, as streams, if they are long.
constexpr int64_t kFactorStreams = 16;
// A dot product's lanes sum so many elements between them before the next piece starts.
constexpr int64_t kDotPiece = 4096;
// So few rows take dot products with a factor that would have to be turned.
constexpr int64_t kFewDotRows = 4;
// Adding up its lanes takes as long as so many vectors of it.
constexpr int64_t kDotOverhead = 8;
// Rows that share a packed piece, and those of smaller products that go together.
constexpr int64_t kDirectBlockRows = 192;
// A packed piece takes one part in so many of the second cache.
constexpr int64_t kPieceCacheParts = 4;

// How a product is cut. It depends on shapes and strides alone.
struct DirectMethod {
  // `along_rows` and `along_depth` say which neighbours of the second factor are consecutive.
  [[gnu::noinline]] DirectMethod(const Graph& graph, const Stage& stage, bool along_rows,
                                 bool along_depth)
      : routines(*direct_products().find(graph.dtype(stage.anchor.inputs[0]))) {
    const Shape &b = graph.shape(stage.anchor.inputs[1]), &y = graph.shape(stage.anchor.outputs[0]);
    size = static_cast<int64_t>(size_of(graph.dtype(stage.anchor.inputs[0])));
    depth = b.end()[-2];
    columns = b.back();
    all_rows = count(y) / columns;
    const int64_t readers = count(b) == depth * columns ? all_rows : y.end()[-2];
    few_columns = columns * (depth / routines.lanes + kDotOverhead) * 3 < depth * 2;
    small = readers <= kFewDirectRows || depth * columns * size <= kNearFactorBytes;
    dots = few_columns || (readers <= kFewDotRows && !along_rows && along_depth);
    packs = dots ? !along_depth : !along_rows || !small;
    piece = std::min(depth, dots    ? kDotPiece
                            : packs ? kDepthPiece
                                    : std::clamp(kNearFactorBytes / (columns * size),
                                                 kFactorStreams, kDepthPiece));
    const int64_t bytes = stage.frugal ? 0 : cache_bytes() / kPieceCacheParts;
    const int64_t height = std::min(readers, stage.frugal ? kFewDirectRows : kDirectBlockRows);
    const int64_t panels = bytes / (std::max(piece, height) * routines.panel * size);
    block_columns = std::min(columns, std::max<int64_t>(panels, 1) * routines.panel);
    block_rows = std::min(
        all_rows, std::max(height, kNearFactorBytes / (std::max(depth, block_columns) * size)));
  }

  int64_t packed_bytes() const {
    const int64_t width = dots ? block_columns : round_up(block_columns, routines.panel);
    return packs ? round_up(piece * width * size, kAlignment) : 0;
  }
  int64_t sums_bytes() const { return round_up(block_rows * block_columns * size, kAlignment); }
  double seconds() const {
    const int64_t vectors = dots ? columns * (depth / routines.lanes + kDotOverhead) * 2
                                 : ceil_div(columns, routines.lanes) * (depth + kSumOverhead);
    const int64_t paid_rows = std::max(all_rows, kFewDirectRows / 2);
    return static_cast<double>(paid_rows) * static_cast<double>(vectors) / kVectorProductsPerSecond;
  }

  const DirectRoutines& routines;
  int64_t size, depth, columns, all_rows;
  bool few_columns, small, dots, packs;
  int64_t piece, block_columns, block_rows;
};

bool takes_directly(const Graph& graph, const Stage& stage) {
  const Node& node = stage.anchor;
  return node.as<MatMul>() && node.inputs.size() == 2 &&
         direct_products().find(graph.dtype(node.inputs[0])) != nullptr &&
         Sink::takes(graph, stage);
}

// Constants may be halves, which only the usual kernel holds as such, so it keeps all but a few
// columns of weights. That choice does not depend on the rows, and so nor does a result.
bool is_odd_product(const Graph& graph, const Stage& stage) {
  if (!takes_directly(graph, stage) || graph.dtype(stage.anchor.inputs[0]) != DType::f32)
    return false;
  const DirectMethod m(graph, stage, true, false);
  if (graph.constant(stage.anchor.inputs[0])) return false;
  if (const Constant& b = graph.constant(stage.anchor.inputs[1])) {
    const bool thin = m.depth <= kThinDepth && m.columns <= m.routines.lanes && !stage.epilogue;
    return b.type().size() == m.depth * m.columns && (m.few_columns || thin);
  }
  if (stage.anchor.as<MatMul>()->steady) return false;
  return m.few_columns || m.small || (m.depth <= kFactorStreams && !stage.epilogue);
}

class DirectProductKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    return takes_directly(graph, stage) && graph.dtype(stage.anchor.inputs[0]) != DType::f32;
  }

  static constexpr auto layout = product_layout;

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    const DirectMethod m(graph, stage, true, false);
    const int64_t finishing = stage.epilogue ? m.sums_bytes() + Mapper::kUsualScratchBytes : 0;
    return {m.seconds(), m.packed_bytes() + finishing, constant_bytes(graph, stage)};
  }

  explicit DirectProductKernel(const Site& site)
      : DirectProductKernel(site, site.operand(site.stage.anchor.inputs[0]),
                            site.operand(site.stage.anchor.inputs[1])) {}

  DirectProductKernel(const Site& site, const Operand& a, const Operand& b)
      : m_(site.graph, site.stage, b.strides.back() == 1 || b.shape.back() == 1,
           b.strides.end()[-2] == 1 || b.shape.end()[-2] == 1),
        b_row_step_(b.strides.end()[-2] * m_.size),
        b_column_step_(b.strides.back() * m_.size) {
    const ValueId result = site.stage.anchor.outputs[0];
    const Shape& y = site.graph.shape(result);
    rows_ = count(b.shape) == m_.depth * m_.columns ? m_.all_rows : y.end()[-2];
    a_ = Matrix(a, y);
    Operand corners = b;
    corners.shape.pop_back();
    corners.strides.pop_back();
    Shape batches(y.begin(), y.end() - 1);
    batches.back() = 1;
    b_ = Matrix(corners, batches);
    if (site.stage.epilogue || !is_dense(y, site.plan.places[result].strides)) {
      Mapper::fit_finish(finish_, site);
    } else {
      y_ = site.operand(result);
    }
    grid_ = Grid(site, m_.seconds(), m_.all_rows, std::min(rows_, kFewDirectRows),
                 ceil_div(m_.columns, m_.routines.panel), {.column = kPanelOverhead});
    tasks = grid_.tasks();
    scratch_bytes = m_.packed_bytes() + (finish_ ? m_.sums_bytes() + finish_->scratch_bytes() : 0);
    flushes_denormals = a.dtype == DType::f32;
  }

  void run(const Worker& worker, int64_t task) const override {
    const Grid::Share share = grid_.share(task);
    const int64_t end_column = std::min(m_.columns, share.end_column * m_.routines.panel);
    Pace pace;
    for (int64_t row = share.first_row; row < share.end_row;) {
      const auto [a, even_rows] = a_.rows_from(worker, row);
      const auto [b, even_batches] = b_.rows_from(worker, row / rows_);
      const int64_t most = std::min({share.end_row - row, even_rows, m_.block_rows});
      DirectProduct p{.batches = 1, .rows = std::min(most, rows_ - row % rows_)};
      if (p.rows == rows_ && !m_.packs) p.batches = std::min(most / rows_, even_batches);
      p.a = {a, rows_ * a_.pitch(), a_.pitch()};
      for (int64_t column = share.first_column * m_.routines.panel; column < end_column;
           column += p.columns) {
        p.columns = std::min(m_.block_columns, end_column - column);
        p.b = {b + column * b_column_step_, b_.pitch(), b_row_step_, b_column_step_};
        compute(worker, p, row, column, pace);
      }
      row += p.batches * p.rows;
    }
  }

 private:
  // One block of results. `block` lacks its c, and has the true steps of b.
  void compute(const Worker& worker, DirectProduct block, int64_t row, int64_t column,
               Pace& pace) const {
    const int64_t rows = block.batches * block.rows;
    const int64_t pitch = (finish_ ? block.columns : m_.columns) * m_.size;
    const Worker own = worker.after(m_.packed_bytes());
    block.c = {finish_ ? own.scratch : y_.data(worker) + row * pitch + column * m_.size,
               block.rows * pitch, pitch};
    for (int64_t k = 0; k < m_.depth; k += m_.piece) {
      DirectProduct p = block;
      p.depth = std::min(m_.piece, m_.depth - k);
      p.adds = k > 0;
      p.a.data += k * m_.size;
      p.b.data += k * b_row_step_;
      if (m_.packs) {
        p.b = packed(worker.scratch, p);
      } else if (!m_.dots) {
        p.b.column_step = m_.routines.panel * m_.size;
      }
      (m_.dots ? m_.routines.by_dots : m_.routines.by_tiles)(p);
      pace(rows * p.columns * p.depth / m_.routines.lanes);
    }
    if (finish_) {
      finish_->run(own.after(m_.sums_bytes()), row, rows, column, block.columns,
                   {own.scratch, pitch, m_.size});
    }
  }

  // Columns for dot products, and otherwise panels.
  DirectProduct::Matrices packed(std::byte* to, const DirectProduct& p) const {
    const int64_t size = m_.size, panel = m_.routines.panel;
    if (m_.dots) {
      loops().copy({to, p.depth * size, size}, {p.b.data, b_column_step_, b_row_step_}, p.columns,
                   p.depth, size);
      return {to, 0, size, p.depth * size};
    }
    for (int64_t j = 0; j < p.columns; j += panel) {
      loops().copy({to + j * p.depth * size, panel * size, size},
                   {p.b.data + j * b_column_step_, b_row_step_, b_column_step_}, p.depth,
                   std::min(panel, p.columns - j), size);
    }
    return {to, 0, panel * size, panel * p.depth * size};
  }

  DirectMethod m_;
  int64_t b_row_step_, b_column_step_;
  int64_t rows_;  // Of the result, for each matrix of the second factor.
  Matrix a_, b_;  // The rows of the one, and the corners of the other's matrices.
  Operand y_;
  std::optional<Mapper> finish_;
  Grid grid_;
};

struct OddProductKernel : DirectProductKernel {
  using DirectProductKernel::DirectProductKernel;
  static constexpr auto supports = is_odd_product;
};

}  // namespace

const Family kDirectProductFamily = Family::of<DirectProductKernel>();
const Family kOddProductFamily = Family::of<OddProductKernel>();

}  // namespace rabbet::cpu
