// Float matrix products, and convolutions computed as such.
#include "backend/cpu/kernels/product.h"

#include <algorithm>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/epilogue.h"
#include "backend/cpu/parts/paired_filters.h"
#include "backend/cpu/parts/patches.h"
#include "backend/cpu/parts/run_panels.h"
#include "base/watch.h"
#include "ir/narrow.h"

namespace rabbet::cpu {
namespace {

// Filters are small if they take one part in so many of the second cache.
constexpr int64_t kSmallFilterParts = 4;
// Small filters cost little to read again, so a block may have few rows: if they are pointwise,
// only as many as stay in the first cache.
constexpr int64_t kLeastRowsOfSmall = 4 * kTileRows, kNearRowBytes = 16 << 10;
// A block of fewer rows is made wider, up to the size of one with so many.
constexpr int64_t kWidenedRows = 32;
// Tasks keep to whole lines if there are so many.
constexpr int64_t kAmpleLines = 8;
// Estimates. Fewer rows than these take as long, since they wait for the weights.
constexpr int64_t kLeastPaidRows = 4;
// Packing filters takes as long as reading them so many times.
constexpr int64_t kPackedReads = 4;
// Grid::Overheads::row, and the same with a prologue.
constexpr double kRowOverhead = 0.4, kPrologueRowOverhead = 0.8;
// The columns of a block that is finished at once, and the fewest that are packed at once.
constexpr int64_t kProductColumns = 64;
// Of a factor that is packed in the run, so much is held at once.
constexpr int64_t kMostSpanBytes = 1 << 20;
// A run can be cancelled between blocks of so many weights.
constexpr int64_t kMostWeights = 1 << 22;

bool has_small_filters(const Convolution& c) {
  return c.depth() * c.columns() * 4 <= cache_bytes() / kSmallFilterParts;
}

// A block of rows stays in the near caches while all the panels pass over it.
int64_t product_block_rows(const Convolution& c, const Stage& stage) {
  const auto fitting = [&](int64_t budget, int64_t row_bytes, bool may_be_few) {
    const int64_t rows = stage.frugal ? 0 : budget / row_bytes / kTileRows * kTileRows;
    const int64_t least = may_be_few ? kLeastRowsOfSmall : kLeastBlockRows;
    return std::min(std::clamp(rows, least, kMostBlockRows), c.rows());
  };
  const bool small_filters = has_small_filters(c);
  // Paired rows may be copied, so they take the cache twice.
  if (suits_pairs(c, stage))
    return fitting(cache_bytes() / 3, 4 * c.depth(), small_filters || stage.frugal);
  if (!c.is_pointwise()) return fitting(cache_bytes() / 2, 8 * c.input.back(), small_filters);
  return fitting(small_filters && !c.has_batches ? kNearRowBytes : cache_bytes() / 2,
                 4 * c.input.back(), small_filters);
}

// Sums that go straight to their place need no blocks, and few rows allow wider ones.
int64_t product_block_columns(const Convolution& c, bool interpreted) {
  if (!interpreted) return round_up(kMostWeights / (c.depth() + 1) + 1, kProductColumns);
  return std::max<int64_t>(kWidenedRows / c.rows(), 1) * kProductColumns;
}

// The rows that one matrix of the second factor serves.
int64_t product_batch_rows(const Convolution& c) {
  return c.has_batches ? c.output.end()[-2] : c.rows();
}

// The panels of a run's factor that are packed together, for all of a task's rows. More than a few
// pay only if those rows are dear to fetch again.
int64_t product_span(const Convolution& c, const Stage& stage) {
  const bool near =
      product_batch_rows(c) <= product_block_rows(c, stage) && c.is_pointwise() && !stage.prologue;
  const int64_t budget = c.has_batches ? cache_bytes() / kSmallFilterParts : kMostSpanBytes;
  const int64_t fitting = stage.frugal || near ? 0 : budget / (4 * c.depth() + 1);
  return std::min(std::max(fitting, kProductColumns) / gemm().panel,
                  c.groups * ceil_div(c.columns() / c.groups, gemm().panel));
}

int64_t product_span_bytes(const Convolution& c, const Stage& stage) {
  const int64_t width = std::min(gemm().panel, c.columns() / c.groups);
  return round_up(product_span(c, stage) * packed_size(c.depth(), width) * 4, kAlignment);
}

// A run's factor takes the scale as it is packed, if it has no more elements than the result.
bool product_takes_scale(const Convolution& c, const Stage& stage, bool narrow) {
  const auto* product = stage.anchor.as<MatMul>();
  return c.filters || (!narrow && (product == nullptr || !product->steady) &&
                       product_batch_rows(c) >= c.depth());
}

int64_t product_widened_bytes(const Convolution& c, const Stage& stage, int64_t element_bytes) {
  return widened_bytes(stage, element_bytes, c.rows(), c.depth(), c.columns() / c.groups);
}

// Pointwise rows that a prologue has written are balanced where they lie.
bool balances_in_place(const Convolution& c, const Stage& stage) {
  return stage.prologue && c.is_pointwise();
}

int64_t product_paired_bytes(const Convolution& c, const Stage& stage, int64_t rows) {
  return suits_pairs(c, stage)
             ? PairedRows::scratch_bytes(rows, c.depth(), balances_in_place(c, stage))
             : 0;
}

double product_seconds(const Convolution& c) {
  const int64_t columns = c.groups * round_up(c.columns() / c.groups, gemm().lanes);
  return multiply_seconds(
      static_cast<double>(std::max<int64_t>(c.rows(), kLeastPaidRows) * columns) *
      static_cast<double>(c.depth() + kSumOverhead));
}

// A MatMul's factor as halves, if it is a constant of those; otherwise empty.
Constant narrow_factor(const Graph& graph, const Stage& stage, size_t side) {
  const Constant& factor = graph.constant(stage.anchor.inputs[side]);
  const bool narrow = stage.anchor.as<MatMul>() && factor && narrow_dtype(factor) != DType::f32;
  return narrow ? narrow_source(factor) : Constant();
}

// A first factor of halves is widened a block of rows at a time.
Patches::Recoding widening(const Site& site) {
  const Constant halves = narrow_factor(site.graph, site.stage, 0);
  if (!halves) return {};
  const Loop widen = loops().find(Opcode::cast, halves.type().dtype, DType::f32);
  const auto copy = [widen](const Worker&, int64_t /*row*/, Block to, Block from, int64_t rows,
                            int64_t columns) {
    const Block blocks[] = {to, from};
    widen(blocks, rows, columns);
  };
  return {.size = sizeof(float), .copy = copy, .source = halves};
}

bool reads_one_pixel(const Conv& op) {
  const Window& window = op.window;
  const auto is_zero = [](int64_t amount) { return amount == 0; };
  return op.groups == 1 && count(window.size) == 1 && std::ranges::all_of(window.before, is_zero) &&
         std::ranges::all_of(window.after, is_zero);
}

class ProductKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const Node& node = stage.anchor;
    if (!(node.as<MatMul>() || node.as<Conv>()) || !is_float_stage(graph, stage)) return false;
    if (node.as<MatMul>()) return true;
    // A prologue would be computed again for each line that reads it.
    if (stage.prologue && !reads_one_pixel(*node.as<Conv>())) return false;
    return graph.rank(node.inputs[0]) <= int64_t{kMostWindowedRank};
  }

  static constexpr auto layout = product_layout;
  static constexpr auto row_use = window_rows;

  static Cost cost(const Graph& graph, const Stage& stage, int64_t rows) {
    const Convolution c = trimmed_convolution_of(graph, stage);
    const int64_t each = product_block_rows(c, stage);
    const int64_t size = packed_element_bytes(c.filters);
    const int64_t weights = c.groups * packed_size(c.depth(), c.columns() / c.groups) * size;
    const double seconds = product_seconds(c) + neighbour_seconds(graph, stage) +
                           band_seconds(c, rows, c.filters ? weights : kPackedReads * weights);
    const int64_t scratch =
        Patches::estimate_scratch(c, stage, each, 4) +
        (narrow_factor(graph, stage, 0) ? each * c.depth() * 4 : 0) + each * kProductColumns * 4 +
        Mapper::kUsualScratchBytes + product_paired_bytes(c, stage, each) +
        (c.filters ? product_widened_bytes(c, stage, size) : product_span_bytes(c, stage));
    return {seconds, scratch, c.filters ? weights + c.columns() * 4 : 0};
  }

  explicit ProductKernel(const Site& site)
      : ProductKernel(site, trimmed_convolution_of(site.graph, site.stage)) {}

  ProductKernel(const Site& site, const Convolution& c)
      : depth_(c.depth()),
        each_(c.columns() / c.groups),
        panels_(ceil_div(each_, gemm().panel)),
        units_(c.groups * panels_),
        filters_key_(key_if_any(c.filters)),
        epilogue_(site, c,
                  {.scale = product_takes_scale(c, site.stage,
                                                bool(narrow_factor(site.graph, site.stage, 1))),
                   .residual = true,
                   .slopes = true,
                   .hard_swish = true,
                   .activation = true,
                   .bias_of_run = true,
                   .gate = true,
                   .copy = true}) {
    if (suits_pairs(c, site.stage)) balance_.emplace(depth_, each_);
    if (c.filters) {
      filters_ = pack_filters(
          site, c.filters, epilogue_.scale,
          {.groups = c.groups, .is_factor = c.window.size.empty(), .paired = balance_.has_value()});
    }
    fit(site, c);
  }

  // The filters fix the depth and the columns.
  bool refit(const Site& site) override {
    if (!filters_) return false;
    const Convolution c = trimmed_convolution_of(site.graph, site.stage);
    if (key_if_any(c.filters) != filters_key_ ||
        suits_pairs(c, site.stage) != balance_.has_value() || !epilogue_.refit(site, c))
      return false;
    fit(site, c);
    return true;
  }

  void run(const Worker& worker, int64_t task) const override {
    compute(worker, grid_.share(task));
  }

  void run_rows(const Worker& worker, int64_t image, int64_t first, int64_t end) const override {
    compute(worker, lines_.band(image, first, end, units_));
  }

 private:
  void fit(const Site& site, const Convolution& c) {
    const int64_t rows = c.rows(), line = c.output.end()[-2];
    const int64_t block_rows = product_block_rows(c, site.stage);
    lines_ = ImageLines(c);
    batch_rows_ = product_batch_rows(c);
    patches_ = Patches(site, c, block_rows, widening(site));
    group_shift_ = c.input.back() / c.groups * patches_.channel_stride();
    Grid::Overheads overheads{.row = site.stage.prologue ? kPrologueRowOverhead : kRowOverhead,
                              .column = kPanelOverhead};
    if (!c.filters && !c.has_batches) overheads = {overheads.row, kPanelOverhead + kPackingRows, 1};
    grid_ =
        Grid(site, product_seconds(c), rows,
             c.is_pointwise() || rows < kAmpleLines * line ? kTileRows : line, units_, overheads);
    if (!c.filters) bind_factor(site, c);
    block_columns_ =
        std::min(product_block_columns(c, bool(epilogue_.rest)), round_up(each_, gemm().panel));
    // Small filters stay in the cache, and many rows do not.
    const bool many = rows * (depth_ + each_) * 4 > cache_bytes() / 2;
    fetched_rows_ = !c.has_batches && has_small_filters(c) && many ? rows : 0;
    fetches_results_ = each_ > depth_ && c.groups == 1 && streams_maps(site, c) &&
                       epilogue_.out.pitch() == each_ * 4;
    in_place_ = balances_in_place(c, site.stage);
    packed_bytes_ = balance_    ? product_paired_bytes(c, site.stage, block_rows)
                    : c.filters ? product_widened_bytes(c, site.stage, filters_->element_bytes())
                                : product_span_bytes(c, site.stage);
    sums_bytes_ = epilogue_.rest ? round_up(block_rows * block_columns_ * 4, kAlignment) : 0;
    tasks = grid_.tasks();
    scratch_bytes = epilogue_.bias_bytes() + patches_.scratch_bytes() + packed_bytes_ +
                    sums_bytes_ + epilogue_.scratch_bytes();
  }

  // The second factor is known only in a run, or is several matrices.
  void bind_factor(const Site& site, const Convolution& c) {
    const Constant halves = narrow_factor(site.graph, site.stage, 1);
    Operand b = halves ? site.operand(halves) : c.filters_of_run(site);
    Shape corners = c.has_batches ? c.output : Shape{1, 1};
    corners.end()[-2] = corners.back() = 1;
    factor_ = Matrix(b, corners);
    if (c.window.size.empty()) {
      b.shape = {c.columns(), depth_};
      b.strides = {b.strides.back(), b.strides.end()[-2]};
    }
    factor_dtype_ = b.dtype;
    packer_ = PanelPacker(site, b, epilogue_.scale, {});
    span_ = product_span(c, site.stage);
  }

  // A share's columns count units: the panels of all groups. This is the first filter of one within
  // its group, and where it starts among the packed filters.
  struct Unit {
    int64_t group, first, offset;
  };
  Unit unit_at(int64_t unit) const {
    const int64_t group = unit < panels_ ? 0 : unit / panels_;
    const int64_t first = (unit - group * panels_) * gemm().panel;
    return {group, first, group * packed_size(depth_, each_) + first * depth_};
  }

  void compute(const Worker& task, const Grid::Share& share) const {
    const Finish bound = epilogue_.bind(task);
    const Worker worker = task.after(epilogue_.bias_bytes());
    if (filters_) return multiply(worker, share, bound, *filters_, 0);
    Grid::Share part = share;
    for (; part.first_row < share.end_row; part.first_row = part.end_row) {
      const int64_t batch = part.first_row / batch_rows_;
      part.end_row = std::min(share.end_row, (batch + 1) * batch_rows_);
      for (part.first_column = share.first_column; part.first_column < share.end_column;
           part.first_column += span_) {
        part.end_column = std::min(share.end_column, part.first_column + span_);
        multiply(worker, part, bound, pack(worker, batch, part), unit_at(part.first_column).offset);
      }
    }
  }

  PackedFloats pack(const Worker& worker, int64_t batch, const Grid::Share& share) const {
    std::byte* room = worker.scratch + patches_.scratch_bytes();
    const PackedFloats packed(room, factor_dtype_, nullptr);
    const int64_t start = unit_at(share.first_column).offset;
    for (int64_t unit = share.first_column; unit < share.end_column;) {
      const auto [group, first, offset] = unit_at(unit);
      const int64_t columns = std::min(each_ - first, (share.end_column - unit) * gemm().panel);
      packer_.pack(room + (offset - start) * packed.element_bytes(),
                   factor_.rows_from(worker, batch).data, group * each_ + first, columns);
      unit += ceil_div(columns, gemm().panel);
    }
    check_watch();
    return packed;
  }

  // `filters` holds the packed ones from element `start` on.
  void multiply(const Worker& worker, const Grid::Share& share, const Finish& bound,
                const PackedFloats& filters, int64_t start) const {
    const float* a[kMostBlockRows];
    float* c[kMostBlockRows];
    const float* residual[kMostBlockRows];
    const Worker own = worker.after(patches_.scratch_bytes());
    PairedRows room;
    PairedRows* paired = balance_ && balance_->is_balanced(filters_->data) ? &room : nullptr;
    Pace pace;
    for (int64_t row = share.first_row; row < share.end_row;) {
      const int64_t rows = patches_.gather(worker, row, share.end_row, static_cast<void*>(a));
      if (epilogue_.residual)
        epilogue_.residual->list(worker, row, rows, 0, static_cast<void*>(residual));
      if (!epilogue_.rest) epilogue_.out.list(worker, row, rows, 0, static_cast<void*>(c));
      FloatProduct product{rows,
                           0,
                           depth_,
                           a,
                           patches_.offsets(),
                           nullptr,
                           c,
                           epilogue_.residual ? residual : nullptr};
      product.run = patches_.run();
      if (fetches_results_ && row + rows < fetched_rows_ &&
          share.end_column - share.first_column == units_) {
        const Matrix::EvenRows next = epilogue_.out.rows_from(worker, row + rows);
        product.ahead = next.data;
        product.ahead_bytes = std::min(rows, next.rows) * each_ * 4;
      } else if (row > 0 && row + rows < fetched_rows_) {
        const auto next = patches_.memory_of(worker, row + rows, rows);
        product.ahead = next.data();
        product.ahead_bytes = std::ssize(next);
      }
      if (paired != nullptr) {
        paired->balance(own.scratch, product, in_place_, balance_->find(filters_->data));
      } else if (filters_ && packed_bytes_ > 0) {
        product.widened = reinterpret_cast<float*>(own.scratch);
      }
      for (int64_t unit = share.first_column; unit < share.end_column;) {
        const auto [group, first, offset] = unit_at(unit);
        product.columns =
            std::min({block_columns_, each_ - first, (share.end_column - unit) * gemm().panel});
        product.a_shift = group * group_shift_;
        product.c_shift = group * each_ + first;
        product.finish = bound.from(product.c_shift);
        product.b = filters.after(offset - start, product.c_shift);
        finish(own.after(packed_bytes_), row, product, c, paired);
        unit += ceil_div(product.columns, gemm().panel);
        pace(product.columns * (depth_ + rows));
      }
      row += rows;
    }
  }

  void finish(const Worker& worker, int64_t row, const FloatProduct& product, float** c,
              const PairedRows* paired) const {
    for (int64_t i = 0; epilogue_.rest && i < product.rows; ++i)
      c[i] = reinterpret_cast<float*>(worker.scratch) + i * product.columns - product.c_shift;
    paired != nullptr ? paired->multiply(product) : gemm().multiply(product);
    if (!epilogue_.rest) return;
    epilogue_.rest->run(worker.after(sums_bytes_), row, product.rows, product.c_shift,
                        product.columns, {worker.scratch, product.columns * 4, 4});
  }

  int64_t depth_, each_, panels_;  // The last two count one group's.
  int64_t units_;                  // The panels of all groups.
  std::optional<uint64_t> filters_key_;
  Epilogue epilogue_;
  int64_t batch_rows_;
  Patches patches_;
  int64_t group_shift_;
  Grid grid_;
  ImageLines lines_;
  std::optional<PackedFloats> filters_;
  std::optional<BalanceLayout> balance_;  // If they are paired.
  int64_t fetched_rows_;  // All of them, if each block fetches the next one's; otherwise 0.
  bool fetches_results_;  // In place of its rows, which are smaller.
  bool in_place_;
  Matrix factor_;  // Without constant filters: a row for the corner of each matrix.
  PanelPacker packer_;
  int64_t span_ = 0;
  DType factor_dtype_ = DType::f32;
  int64_t block_columns_, sums_bytes_;
  int64_t
      packed_bytes_;  // Of scratch, for a factor that is packed, widened or balanced in the run.
};

}  // namespace

Layout product_layout(const Graph& graph, const Stage& stage, ValueId value) {
  const Node& node = stage.anchor;
  // The few channels of a picture are staged from any layout.
  const bool picture = !node.as<MatMul>() && graph.dim(value, -1) <= kPictureChannels;
  return value == node.inputs[0] && !picture ? Layout::rows : Layout::any;
}

std::unique_ptr<Kernel> make_product(const Site& site, const Convolution& geometry) {
  return std::make_unique<ProductKernel>(site, geometry);
}

const Family kProductFamily = Family::of<ProductKernel>();

}  // namespace rabbet::cpu
