// Matrix products and convolutions with weights of bfloat16. The first factor is bfloat16, or
// float32 that is rounded as it is read.
#include "backend/cpu/bf16/product.h"

#include <algorithm>

#include "backend/cpu/bf16/epilogue.h"
#include "backend/cpu/bf16/panels.h"
#include "backend/cpu/bf16/prologue.h"
#include "backend/cpu/families.h"
#include "backend/cpu/parts/patches.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

constexpr int64_t kPairOfTiles = 2 * kBf16Side;
// Small filters stay in the first cache, so a block of rows and their results can be small too.
// The rows that pass over large ones take one part in so many of the second cache.
constexpr int64_t kNearBytes = 32 << 10, kSmallBlockBytes = 96 << 10, kCacheParts = 4;
// A shorter step leaves AMX idle for longer than it takes to line the rows up.
constexpr int64_t kLeastStep = 12;
// The sums that the rest of an epilogue takes at once.
constexpr int64_t kRestRows = 128, kRestColumns = 2 * kBf16Panel;
// A run can be cancelled between blocks of so many weights.
constexpr int64_t kMostBf16Weights = 1 << 22;
// Estimates: products in a second on AMX, and times for a result and for a weight.
constexpr double kAmxProductsPerSecond = 7e11, kResultSeconds = 1e-10, kWeightSeconds = 1e-10;
// AMX multiplies dozens of rows by a panel in the time that it takes to fetch it.
constexpr Grid::Overheads kAmxOverheads{.row = 3, .column = 48};
constexpr Grid::Overheads kDotOverheads{.row = 0.5, .column = kPanelOverhead};

int64_t filter_elements(const Convolution& c) {
  return c.groups * bf16_packed_size(c.depth(), c.columns() / c.groups);
}

bool has_small_filters(const Convolution& c) { return 2 * filter_elements(c) <= kNearBytes; }

double bf16_seconds(const Convolution& c) {
  const auto rows = static_cast<double>(c.rows());
  const auto weights = static_cast<double>(filter_elements(c));
  return (has_amx() ? rows * weights / kAmxProductsPerSecond
                    : multiply_seconds(rows * weights / 2)) +
         rows * static_cast<double>(c.columns()) * kResultSeconds + weights * kWeightSeconds;
}

// The rows that are lined up at once.
int64_t lined_rows(const Convolution& c, const Stage& stage) {
  const int64_t pitch = bf16_pitch(c.depth());
  const int64_t fitting = stage.frugal           ? 0
                          : has_small_filters(c) ? kSmallBlockBytes / (pitch + 2 * c.columns())
                                                 : cache_bytes() / kCacheParts / pitch;
  return std::clamp(round_up(fitting, kPairOfTiles), stage.frugal ? kBf16Side : 2 * kPairOfTiles,
                    kMostBf16Rows);
}

// The rows that Patches gathers at once.
int64_t gathered_rows(const Convolution& c, const Stage& stage) {
  return std::min(c.rows(), c.is_pointwise() ? lined_rows(c, stage) : kMostBf16Rows);
}

// Windows are staged as bfloat16, and so is a picture, which may lie in planes.
bool is_recoded(const Convolution& c, const Stage& stage) {
  return !stage.prologue && (!c.is_pointwise() || c.input.back() <= kPictureChannels);
}

// Windows are read where they are staged if their runs are whole steps, which on AMX must not be
// too short. Gives such a step, or 0.
int64_t step_within(int64_t run) {
  if (!has_amx()) return run % kBf16Terms == 0 ? run : 0;
  for (int64_t step = kBf16Step; step >= kLeastStep; step -= 2) {
    if (run > 0 && run % step == 0) return step;
  }
  return 0;
}

// A picture gets a fourth channel if AMX can then read its windows where they are staged.
Convolution with_whole_steps(Convolution c) {
  if (!has_amx() || c.input.back() != 3 || c.groups > 1 || c.window.size.empty() ||
      c.window.dilations.back() > 1)
    return c;
  const int64_t taps = c.window.size.back();
  if (step_within(3 * taps) == 0 && step_within(4 * taps) > 0) c.input.back() = 4;
  return c;
}

// From elements of `size` bytes to bfloat16.
Patches::Recoding narrowing(int64_t size, bool pads) {
  const auto copy = [=](const Worker&, int64_t /*row*/, Block to, Block from, int64_t rows,
                        int64_t columns) {
    if (!pads) return bf16_products().narrow(to, from, rows, columns, size);
    if (to.pitch == 4 * to.step)
      return bf16_products().pad_pixels(row_of<uint16_t>(to, 0), from, rows, size);
    // Each row is a line, of pixels that lie four elements apart.
    for (int64_t i = 0; i < rows; ++i) {
      bf16_products().pad_pixels(row_of<uint16_t>(to, i),
                                 {row_of<std::byte>(from, i), 4 * from.step, from.step},
                                 columns / 4, size);
    }
  };
  return {.size = sizeof(uint16_t), .copy = copy};
}

class Bf16ProductKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    return kProductFamily.supports(graph, stage);
  }

  static Layout layout(const Graph& graph, const Stage& stage, ValueId value) {
    return kProductFamily.layout(graph, stage, value);
  }

  static constexpr auto row_use = window_rows;

  static Cost cost(const Graph& graph, const Stage& stage, int64_t rows) {
    const Convolution c = with_whole_steps(trimmed_convolution_of(graph, stage));
    const int64_t weights = 2 * filter_elements(c);
    const int64_t size = is_recoded(c, stage) ? 2 : 4;
    return {bf16_seconds(c) + band_seconds(c, rows, weights),
            Patches::estimate_scratch(c, stage, gathered_rows(c, stage), size) +
                bf16_lined_bytes(std::min(c.rows(), lined_rows(c, stage)), c.depth()),
            weights + c.columns() * 4};
  }

  explicit Bf16ProductKernel(const Site& site)
      : Bf16ProductKernel(site, with_whole_steps(trimmed_convolution_of(site.graph, site.stage))) {}

  Bf16ProductKernel(const Site& site, const Convolution& c)
      : depth_(c.depth()),
        each_(c.columns() / c.groups),
        panels_(ceil_div(each_, kBf16Panel)),
        units_(c.groups * panels_),
        group_shift_(c.input.back() / c.groups),
        filters_key_(c.filters.key()),
        filters_(pack_bf16_filters(site, c.filters, c.groups, c.window.size.empty(), group_shift_)),
        epilogue_(site, c) {
    fit(site, c);
  }

  // The filters fix the depth and the columns.
  bool refit(const Site& site) override {
    const Convolution c = with_whole_steps(trimmed_convolution_of(site.graph, site.stage));
    if (c.filters.key() != filters_key_ || !epilogue_.refit(site, c)) return false;
    fit(site, c);
    return true;
  }

  void run(const Worker& worker, int64_t task) const override {
    Grid::Share share = grid_.share(task / pieces_);
    const int64_t first = share.first_row, rows = share.end_row - first;
    share.first_row += cut(rows, pieces_, task % pieces_, row_granule_);
    share.end_row = first + cut(rows, pieces_, task % pieces_ + 1, row_granule_);
    compute(worker, share);
  }

  void run_rows(const Worker& worker, int64_t image, int64_t first, int64_t end) const override {
    compute(worker, lines_.band(image, first, end, units_));
  }

 private:
  void fit(const Site& site, const Convolution& c) {
    const Stage& stage = site.stage;
    prologue_ = Bf16Prologue::of(site, c);
    const Stage& reading = prologue_ ? prologue_->bare : stage;
    size_ = static_cast<int64_t>(size_of(site.graph.dtype(reading.anchor.inputs[0])));
    Patches::Recoding recoding{};
    if (is_recoded(c, stage)) {
      recoding = narrowing(size_, c.input.back() > site.graph.shape(stage.anchor.inputs[0]).back());
      size_ = recoding.size;
    }
    gathered_rows_ = gathered_rows(c, stage);
    patches_ = Patches(
        {site.plan, site.graph, reading, site.threads, site.cache, site.held, site.pool, site.heap},
        c, gathered_rows_, std::move(recoding));
    find_runs(c, stage);
    const int64_t rows = c.rows(), line = c.output.end()[-2];
    lines_ = ImageLines(c);
    row_granule_ = c.is_pointwise() || rows < kAmplePieces * line ? kBf16Side : line;
    grid_ = Grid(site, bf16_seconds(c), rows, row_granule_, units_,
                 has_amx() ? kAmxOverheads : kDotOverheads);
    fetches_ = !has_small_filters(c);
    block_rows_ = std::min({rows, step_ > 0 ? kMostBf16Rows : lined_rows(c, stage),
                            epilogue_.rest ? kRestRows : kMostBf16Rows});
    block_columns_ =
        epilogue_.rest ? kRestColumns : round_up(kMostBf16Weights / (depth_ + 1) + 1, kBf16Panel);
    // A tile reads past the staged pixels.
    lined_bytes_ = step_ > 0 ? round_up(kBf16Side * pitch_, kAlignment)
                             : bf16_lined_bytes(block_rows_, depth_);
    sums_bytes_ = epilogue_.rest ? block_rows_ * block_columns_ * 4 : 0;
    // The phases of a ConvTranspose take turns by the task, and write to the same cache lines.
    const int64_t phased_bytes = c.phase.empty() ? 0 : count(c.spacing) * count(c.output) * 4;
    pieces_ = 1 + phased_bytes / grid_.tasks() / cache_bytes() * kCacheParts;
    tasks = grid_.tasks() * pieces_;
    scratch_bytes =
        patches_.scratch_bytes() + lined_bytes_ + sums_bytes_ + epilogue_.scratch_bytes();
  }

  // The consecutive elements of a window.
  void find_runs(const Convolution& c, const Stage& stage) {
    const int32_t* offsets = patches_.offsets();
    step_ = 0;
    run_ = depth_;
    offsets_ = {0};
    if (offsets == nullptr) return;
    run_ = 1;
    while (run_ < depth_ && offsets[run_] == offsets[0] + run_) ++run_;
    // The lines of a small map lie too far apart to share a tile if the window skips some.
    const bool sparse =
        has_amx() && c.output.end()[-2] <= kBf16Side / 2 && count(c.window.strides) > 1;
    if (is_recoded(c, stage) && !c.is_pointwise() && !sparse) {
      step_ = step_within(run_);
      pitch_ = (c.output.end()[-2] > 1 ? c.window.strides.back() : 1) * c.input.back() * size_;
    }
    offsets_.clear();
    for (int64_t k = 0; k < depth_; k += step_ > 0 ? step_ : run_) offsets_.push_back(offsets[k]);
  }

  // Whether a tile can read these rows where they lie.
  bool lie_in_tiles(const std::byte* const* a, int64_t rows) const {
    if (prologue_ || size_ != 2 || run_ != bf16_depth(depth_)) return false;
    if (!has_amx()) return true;
    if (rows % kBf16Side != 0) return false;
    for (int64_t i = 2; i < rows; ++i) {
      if (a[i] - a[i - 1] != a[1] - a[0]) return false;
    }
    return true;
  }

  // Gives the product its first factor, with addresses in `list`.
  void bind_rows(const Worker& worker, Bf16Product& product, const std::byte* const* a, int64_t row,
                 int64_t group, const std::byte** list) const {
    const int64_t shift = group * group_shift_, rows = product.rows;
    if (step_ > 0 || lie_in_tiles(a, rows)) {
      product.pitch = step_ > 0 || rows == 1 ? pitch_ : a[1] - a[0];
      product.a = shift == 0 ? a : list;
      for (int64_t i = 0; shift != 0 && i < rows; ++i) list[i] = a[i] + 2 * shift;
      return;
    }
    product.pitch = bf16_pitch(depth_);
    product.a = list;
    Bf16Rows source{rows, a, size_, run_, std::ssize(offsets_), offsets_.data(), shift};
    if (prologue_) {
      prologue_->scales.list(worker, row, rows, 0, static_cast<void*>(list));
      source.scales = reinterpret_cast<const float* const*>(list);
      source.finish = &prologue_->finish;
    }
    bf16_products().line_up(source, {worker.scratch, product.pitch, 2}, product.height);
    list_addresses(static_cast<void*>(list), worker.scratch, rows, product.pitch);
  }

  // A share's columns count panels, through all groups.
  void compute(const Worker& worker, const Grid::Share& share) const {
    const std::byte* a[kMostBf16Rows];
    Pace pace;
    for (int64_t row = share.first_row; row < share.end_row;) {
      const int64_t end = std::min(share.end_row, row + gathered_rows_);
      const int64_t rows = patches_.gather(worker, row, end, static_cast<void*>(a));
      for (int64_t done = 0; done < rows; done += block_rows_) {
        multiply(worker.after(patches_.scratch_bytes()), a + done,
                 {row + done, row + std::min(rows, done + block_rows_), share.first_column,
                  share.end_column},
                 pace);
      }
      row += rows;
    }
  }

  void multiply(const Worker& worker, const std::byte* const* a, const Grid::Share& block,
                Pace& pace) const {
    const std::byte* list[kMostBf16Rows];
    const std::byte* residual[kMostBf16Rows];
    std::byte* c[kMostBf16Rows];
    const int64_t row = block.first_row, rows = block.end_row - row;
    if (epilogue_.residual)
      epilogue_.residual->list(worker, row, rows, 0, static_cast<void*>(residual));
    if (!epilogue_.rest) epilogue_.out.list(worker, row, rows, 0, static_cast<void*>(c));
    Bf16Product product{.rows = rows,
                        .depth = step_ > 0 ? depth_ : bf16_depth(depth_),
                        .step = step_ > 0 ? step_ : std::min(kBf16Step, bf16_height(depth_)),
                        .offsets = step_ > 0 ? offsets_.data() : nullptr,
                        .height = bf16_height(depth_),
                        .c = c,
                        .residual = epilogue_.residual ? residual : nullptr,
                        .finish = epilogue_.finish,
                        .fetches = fetches_};
    for (int64_t unit = block.first_column; unit < block.end_column;) {
      const int64_t group = unit / panels_, first = (unit - group * panels_) * kBf16Panel;
      if (first == 0 || unit == block.first_column) bind_rows(worker, product, a, row, group, list);
      product.columns =
          std::min({block_columns_, each_ - first, (block.end_column - unit) * kBf16Panel});
      product.first = group * each_ + first;
      product.b = filters_ + group * bf16_packed_size(depth_, each_) + first * product.height;
      finish(worker.after(lined_bytes_), row, product, c);
      unit += ceil_div(product.columns, kBf16Panel);
      pace(product.columns * (depth_ + rows));
    }
  }

  void finish(const Worker& worker, int64_t row, const Bf16Product& product, std::byte** c) const {
    if (!epilogue_.rest) return bf16_products().multiply(product);
    const int64_t size = product.finish.size, pitch = product.columns * size;
    list_addresses(static_cast<void*>(c), worker.scratch - product.first * size, product.rows,
                   pitch);
    bf16_products().multiply(product);
    epilogue_.rest->run(worker.after(sums_bytes_), row, product.rows, product.first,
                        product.columns, {worker.scratch, pitch, size});
  }

  int64_t depth_, each_, panels_;  // Of one group.
  int64_t units_;                  // The panels of all groups.
  int64_t group_shift_;
  uint64_t filters_key_;
  const uint16_t* filters_;
  Bf16Epilogue epilogue_;
  std::optional<Bf16Prologue> prologue_;
  Patches patches_;
  int64_t size_ = 0;  // Of the elements that it gives.
  int64_t run_ = 0;
  int64_t step_ = 0, pitch_ = 0;  // Unless the step is 0, windows are read where they are staged.
  SmallVector<int32_t> offsets_;  // Of those steps, or else of the runs.
  Grid grid_;
  int64_t row_granule_ = 1, pieces_ = 1;  // Each share of the grid is cut into so many tasks.
  ImageLines lines_;
  bool fetches_ = false;
  int64_t gathered_rows_ = 0, block_rows_ = 0, block_columns_ = 0, lined_bytes_ = 0,
          sums_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> make_bf16_product(const Site& site, const Convolution& geometry) {
  return std::make_unique<Bf16ProductKernel>(site, with_whole_steps(geometry));
}

const Family kBf16ProductFamily = Family::of<Bf16ProductKernel>();

}  // namespace rabbet::cpu
