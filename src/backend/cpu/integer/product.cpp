// Matrix products of bytes, and convolutions of bytes by constant bytes, depthwise ones included.
#include <algorithm>
#include <utility>

#include "backend/cpu/families.h"
#include "backend/cpu/integer/requantize.h"
#include "backend/cpu/parts/bytes.h"
#include "backend/cpu/parts/epilogue.h"
#include "backend/cpu/parts/patches.h"
#include "backend/cpu/parts/sink.h"
#include "backend/cpu/simd/byte_packing.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// The addresses of a block's rows lie on the stack.
constexpr int64_t kMostRows = 528;
// With fewer rows, AMX's tiles would be more than half empty. With no more than one tile of
// columns, or less than one along the depth, moving the tiles takes longer than vectors do.
constexpr int64_t kLeastForAmx = 8, kAmxTileSide = 16;

// The bytes that a block stages stay in the near caches; those under a window are each read several
// times. For AMX, for a factor that each block packs again, and for rows that are read in place, it
// is one part in so many of the second.
constexpr int64_t kPointwiseStaging = 12 << 10, kWindowStaging = 48 << 10;
constexpr int64_t kStagedCacheParts = 8, kInPlaceCacheParts = 2;
// A factor that is known only in a run is packed about so many bytes at a time.
constexpr int64_t kPackedFactorBytes = 64 << 10;
// Results wait for the rest of an epilogue in a block of so many bytes, narrow enough to hold
// kLeastResultRows. AMX's tiles are taller, and need a larger one.
constexpr int64_t kResultBytes = 8 << 10, kAmxResultBytes = 48 << 10, kLeastResultRows = 24;

// Estimates, in float products. One row takes as long as two, since it waits for the weights.
constexpr int64_t kDepthwisePairCost = 3, kAmxSpeedup = 4, kLeastPaidRows = 2;
constexpr double kRereadByteSeconds = 2e-11;
constexpr Grid::Overheads kVectorOverheads{.row = 0.4, .column = kPanelOverhead};
constexpr Grid::Overheads kAmxOverheads{.row = 2, .column = 2 * kAmxRows};
// Beside its weights a column has a bias, a scale, and a sum or a shift.
constexpr int64_t kColumnBytes = 12;
// For the rest of an epilogue, and for reads past what is staged.
constexpr int64_t kSpareScratchBytes = 4096;

// How a product is computed.
struct Method {
  Arrangement arrangement;
  ByteRoutines::Multiply multiply;
  bool amx = false;

  int64_t staged_size() const { return arrangement.takes_bytes() ? 1 : 2; }
  // The rest of an epilogue finishes so many bytes of results at once, in multiples of `tile_rows`.
  int64_t block_bytes() const { return amx ? kAmxResultBytes : kResultBytes; }
  int64_t tile_rows() const { return amx ? kAmxRows : 2 * kTileRows; }
  int64_t scratch_bytes() const {
    return amx ? kAmxRows * amx_pitch(arrangement.groups_deep()) : 0;
  }
};

Constant filters_of(const Convolution& c) {
  return c.window.size.empty() ? as_filters(c.filters) : c.filters;
}

// All that the method depends on, of what differs between the plans of a draft.
struct Conditions {
  Conditions(const Graph& graph, const Stage& stage, const Convolution& c)
      : many_rows(c.rows() >= kLeastForAmx),
        pointwise(c.is_pointwise()),
        one_zero(graph.type(stage.anchor.inputs[2]).size() == 1) {}
  bool operator==(const Conditions&) const = default;

  bool many_rows, pointwise, one_zero;
};

// Without a site it is an estimate, which does not read the weights.
Method method_of(const Graph& graph, const Stage& stage, const Convolution& c,
                 const Site* site = nullptr) {
  const ByteRoutines& routines = byte_routines();
  const bool dots = has_dot_products();
  if (c.is_depthwise()) {
    const Arrangement taps(c, ByteForm::depthwise);
    return {taps, dots ? taps.routines->depthwise_by_dots : taps.routines->depthwise};
  }
  // Quads need the same zero point in every row, and must know it beforehand to pad with it.
  const auto [many_rows, pointwise, one_zero] = Conditions(graph, stage, c);
  const Constant& zeros = graph.constant(stage.anchor.inputs[3]);
  if (one_zero && (graph.constant(stage.anchor.inputs[2]) || pointwise) && zeros &&
      is_centred(zeros)) {
    const Arrangement quads(c, ByteForm::quads);
    if (dots && !c.filters) return {quads, routines.multiply_quads};
    if (!stage.frugal && many_rows && quads.groups_deep() >= kAmxTileSide &&
        c.columns() > kAmxTileSide && has_amx())
      return {quads, routines.multiply_amx, true};
    if (has_matrix_products()) return {{c, ByteForm::octets}, routines.multiply_octets};
    if (dots) return {quads, routines.multiply_quads};
    if (site != nullptr && c.filters && routines.multiply_small_quads != nullptr &&
        is_small(*site, filters_of(c), quads.run))
      return {quads, routines.multiply_small_quads};
  }
  return {{c, ByteForm::pairs}, dots ? routines.multiply_pairs_by_dots : routines.multiply_pairs};
}

// Whole groups of bytes that need no change are read where they lie.
bool reads_in_place(const Graph& graph, const Stage& stage, const Convolution& c, const Method& m) {
  const Arrangement& a = m.arrangement;
  return a.takes_bytes() && c.is_pointwise() && a.run % a.group_size() == 0 &&
         c.input.back() > kPictureChannels &&
         flip_of(graph.dtype(stage.anchor.inputs[0])) == byte_routines().quad_flip;
}

// A block stays in the near caches while all the panels pass over it. Each block reads all the
// weights, so one that takes no scratch is made large.
int64_t block_rows(const Convolution& c, const Stage& stage, const Method& m, bool in_place) {
  int64_t budget = c.is_pointwise() ? kPointwiseStaging : kWindowStaging;
  if (m.amx || in_place) budget = cache_bytes() / (m.amx ? kStagedCacheParts : kInPlaceCacheParts);
  if (!c.filters && !in_place) budget = cache_bytes() / kStagedCacheParts;
  if (stage.frugal && !in_place) budget = 0;
  const int64_t rows = budget / (m.staged_size() * c.input.back());
  return std::min(
      std::clamp<int64_t>(rows, 2 * m.tile_rows(), kMostRows) / m.tile_rows() * m.tile_rows(),
      c.rows());
}

// Of a factor that is packed in the run: the panels that are at once, and the scratch that they
// take.
int64_t panels_packed(const Arrangement& a, const Stage& stage) {
  const int64_t panel = byte_routines().panel, bytes = stage.frugal ? 0 : kPackedFactorBytes;
  return std::min(std::max<int64_t>(bytes / (2 * panel * a.depth), 1) * 2, ceil_div(a.each, panel));
}

int64_t packed_factor_bytes(const Arrangement& a, const Stage& stage) {
  const int64_t columns = panels_packed(a, stage) * byte_routines().panel;
  return round_up(columns * (a.groups_deep() * a.group_size() + 4), kAlignment);
}

double product_seconds(const Convolution& c, const Method& m) {
  const Arrangement& a = m.arrangement;
  const int64_t each = a.form == ByteForm::depthwise ? kDepthwisePairCost * a.groups_deep()
                                                     : a.groups_deep() / (m.amx ? kAmxSpeedup : 1);
  return multiply_seconds(
      static_cast<double>(std::max<int64_t>(c.rows(), kLeastPaidRows) * a.parts * a.padded) *
      static_cast<double>(each + kSumOverhead));
}

class ByteProductKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const Node& node = stage.anchor;
    if (!(node.as<MatMul>() || node.as<Conv>()) || node.inputs.size() != 4 || stage.prologue) {
      return false;
    }
    const ValueId x = node.inputs[0], w = node.inputs[1];
    const bool known = graph.constant(w) && graph.constant(node.inputs[3]);
    const bool shaped = node.as<Conv>() ? known && graph.rank(x) <= int64_t{kMostWindowedRank}
                        : graph.constant(w) && count(graph.shape(w), 0, graph.rank(w) - 2) == 1
                            ? known
                            : graph.size(node.inputs[3]) == 1;
    return shaped && is_byte(graph.dtype(x)) && is_byte(graph.dtype(w)) && graph.size(x) > 0 &&
           (!stage.epilogue || Mapper::takes(stage.epilogue->as<Map>()->program));
  }

  static Layout layout(const Graph& graph, const Stage& stage, ValueId value) {
    const bool wide = value == stage.anchor.inputs[0] && graph.dim(value, -1) > kPictureChannels;
    return wide || value == stage.anchor.inputs[1] ? Layout::rows : Layout::any;
  }

  static constexpr auto row_use = window_rows;

  static Cost cost(const Graph& graph, const Stage& stage, int64_t rows) {
    const Convolution c = convolution_of(graph, stage);
    const Method m = method_of(graph, stage, c);
    const Arrangement& a = m.arrangement;
    const bool in_place = reads_in_place(graph, stage, c, m);
    const int64_t each = block_rows(c, stage, m, in_place), size = in_place ? 0 : m.staged_size();
    const int64_t weights = a.filter_bytes() + kColumnBytes * a.parts * a.padded;
    // Each band reads all the filters again, and stages again the lines that it shares.
    const int64_t bands = rows > 0 ? c.output[0] * ceil_div(c.output[1], rows) : 1;
    const int64_t shared = rows > 0 ? (c.window.reach(0) - 1) * c.input[2] * c.input[3] : 0;
    const double seconds =
        product_seconds(c, m) +
        static_cast<double>(bands) *
            (kBandSeconds + static_cast<double>(weights + shared) * kRereadByteSeconds);
    const int64_t staged = c.is_pointwise() ? each * c.input.back() * size
                                            : Patches::estimate_scratch(c, stage, each, size);
    const int64_t scratch = staged + m.block_bytes() + m.scratch_bytes() + kSpareScratchBytes;
    if (c.filters) return {seconds, scratch, weights};
    return {seconds, scratch + packed_factor_bytes(a, stage), constant_bytes(graph, stage)};
  }

  explicit ByteProductKernel(const Site& site)
      : ByteProductKernel(site, convolution_of(site.graph, site.stage)) {}

  ByteProductKernel(const Site& site, const Convolution& c)
      : conditions_(site.graph, site.stage, c),
        method_(method_of(site.graph, site.stage, c, &site)),
        a_(method_.arrangement),
        panel_(a_.form == ByteForm::depthwise ? a_.padded : byte_routines().panel),
        panels_(ceil_div(a_.each, panel_)),
        part_bytes_(c.input.back() / a_.parts * method_.staged_size()),
        flip_(flip_of(site.graph.dtype(site.stage.anchor.inputs[0]))),
        remainder_(take_epilogue(site, a_, finish_)) {
    if (c.filters) {
      const Constant& zeros = site.graph.constant(site.stage.anchor.inputs[3]);
      filters_ = pack_byte_filters(site, a_, filters_of(c), zeros);
    }
    fit(site, c);
  }

  bool refit(const Site& site) override {
    const Convolution c = convolution_of(site.graph, site.stage);
    if (!c.filters || Conditions(site.graph, site.stage, c) != conditions_) return false;
    fit(site, c);
    return true;
  }

  void run(const Worker& worker, int64_t task) const override {
    compute(worker, grid_.share(task));
  }

  void run_rows(const Worker& worker, int64_t image, int64_t first, int64_t end) const override {
    compute(worker, lines_.band(image, first, end, a_.parts * panels_));
  }

 private:
  void fit(const Site& site, const Convolution& c) {
    const bool in_place = reads_in_place(site.graph, site.stage, c, method_);
    const int64_t rows = c.rows(), line = c.output.end()[-2];
    lines_ = ImageLines(c);
    zeros_ = Matrix(site.operand(site.stage.anchor.inputs[2]), c.output);
    remainder_.fit(site, c);
    patches_ = Patches(site, c, block_rows(c, site.stage, method_, in_place),
                       in_place ? Patches::Recoding{} : recoding(site));
    grid_ = Grid(site, product_seconds(c, method_), rows,
                 c.is_pointwise() || rows < kAmplePieces * line ? method_.tile_rows() / 2 : line,
                 a_.parts * panels_, method_.amx ? kAmxOverheads : kVectorOverheads);
    list_offsets();
    common_ = {.depth = a_.groups_deep(),
               .offsets = offsets_.data(),
               .b = reinterpret_cast<const int8_t*>(filters_.weights),
               .b_zeros = filters_.zeros,
               .b_sums = filters_.sums,
               .finish = finish_,
               .run = a_.run_groups()};
    // A group or a vector may be read past the end of what is staged; its weights are 0.
    staged_bytes_ = patches_.scratch_bytes() + 2 * kAlignment + method_.scratch_bytes();
    const int64_t panel_bytes = panel_ * finish_.size();
    block_panels_ = panels_;
    batch_rows_ = rows;
    if (!c.filters) bind_factor(site, c);
    block_rows_ = block_bytes_ = 0;
    if (remainder_.rest) {
      const int64_t bytes = method_.block_bytes(), tile = method_.tile_rows();
      const int64_t height = std::min(rows, std::max(tile, kLeastResultRows));
      block_panels_ = std::clamp<int64_t>(bytes / height / panel_bytes / 2 * 2, 1, block_panels_);
      block_rows_ = std::max<int64_t>(bytes / (block_panels_ * panel_bytes) / tile, 1) * tile;
      block_rows_ = std::min(block_rows_, c.rows());
      block_bytes_ = round_up(block_rows_ * block_panels_ * panel_bytes, kAlignment);
    }
    tasks = grid_.tasks();
    packed_at_ = round_up(staged_bytes_ + block_bytes_ + remainder_.scratch_bytes(), kAlignment);
    scratch_bytes = packed_at_ + (c.filters ? 0 : packed_factor_bytes(a_, site.stage));
  }

  // The second factor is known only in a run, or is several matrices.
  void bind_factor(const Site& site, const Convolution& c) {
    const Operand b = site.operand(site.stage.anchor.inputs[1]);
    Shape shape = c.output;
    shape.end()[-2] = a_.depth;
    factor_ = Matrix(b, shape);
    factor_zero_ = site.operand(site.stage.anchor.inputs[3]);
    if (count(b.shape) > a_.depth * a_.each) batch_rows_ = c.output.end()[-2];
    block_panels_ = panels_packed(a_, site.stage);
  }

  void pack_factor(const Worker& worker, int64_t batch, ByteProduct& product) const {
    const uint8_t flip = flip_of(factor_zero_.dtype);
    auto* const head = reinterpret_cast<int32_t*>(worker.scratch + packed_at_);
    auto* const weights = reinterpret_cast<int8_t*>(head + block_panels_ * panel_);
    std::byte* const corner = factor_.rows_from(worker, batch * a_.depth).data + product.first;
    const uint8_t zero = *factor_zero_.data<uint8_t>(worker) ^ flip;
    const Block from{corner, factor_.pitch(), 1};
    byte_packing().pack(
        {from, a_.depth, product.columns, a_.group_size(), flip, zero, weights, head});
    product.b = weights;
    product.b_sums = head - product.first;
    if (zero != 0x80) product.b_zeros = reinterpret_cast<const int16_t*>(product.b_sums);
  }

  // As an unsigned byte.
  uint8_t zero(const Worker& worker, int64_t row) const {
    return static_cast<uint8_t>(*zeros_.rows_from(worker, row).data) ^ flip_;
  }

  Patches::Recoding recoding(const Site& site) const {
    if (a_.takes_bytes()) {
      const uint8_t flip = flip_ ^ byte_routines().quad_flip;
      const Constant& zero = site.graph.constant(site.stage.anchor.inputs[2]);
      return {1, zero ? *zero.view().data ^ std::byte{flip} : std::byte{},
              [flip](const Worker&, int64_t, Block to, Block from, int64_t rows, int64_t columns) {
                byte_routines().flip(to, from, rows, columns, flip);
              }};
    }
    return {2,
            {},
            [this](const Worker& worker, int64_t row, Block to, Block from, int64_t rows,
                   int64_t columns) {
              const int64_t each = conditions_.one_zero ? rows : 1;
              for (int64_t i = 0; i < rows;
                   i += each, to.data += to.pitch, from.data += from.pitch) {
                byte_routines().widen(to, from, each, columns, flip_,
                                      zero(worker, conditions_.one_zero ? 0 : row + i));
              }
            }};
  }

  void list_offsets() {
    const int32_t* staged = patches_.offsets();
    const int64_t step = a_.form == ByteForm::depthwise ? 1 : a_.group_size();
    offsets_.clear();
    offsets_.reserve(a_.depth / step);
    for (int64_t start = 0; start < a_.depth; start += a_.run) {
      for (int64_t k = start; k < start + a_.run; k += step) {
        offsets_.push_back(static_cast<int32_t>((staged ? staged[k] : k) * method_.staged_size()));
      }
    }
    if (a_.form == ByteForm::depthwise) offsets_.resize(2 * a_.groups_deep());
  }

  // A share's columns count panels, through all groups.
  void compute(const Worker& worker, const Grid::Share& share) const {
    Pace pace;
    const std::byte* a[kMostRows];
    std::byte* c[kMostRows];
    ByteProduct product = common_;
    product.a = a;
    product.c = c;
    product.scratch = worker.scratch + staged_bytes_ - method_.scratch_bytes();
    if (a_.takes_bytes()) product.a_zero = zero(worker, 0) - byte_routines().quad_flip;
    for (int64_t row = share.first_row; row < share.end_row;) {
      const int64_t batch = row < batch_rows_ ? 0 : row / batch_rows_;
      const int64_t end = std::min(share.end_row, (batch + 1) * batch_rows_);
      const int64_t rows = patches_.gather(worker, row, end, static_cast<void*>(a));
      if (!remainder_.rest) remainder_.out.list(worker, row, rows, 0, static_cast<void*>(c));
      for (int64_t unit = share.first_column; unit < share.end_column;) {
        const int64_t part = unit < panels_ ? 0 : unit / panels_;
        const int64_t panel = unit - part * panels_;
        const int64_t panels = std::min({block_panels_, panels_ - panel, share.end_column - unit});
        aim(worker, batch, part, panel * panel_, panels, product);
        product.rows = rows;
        if (remainder_.rest) {
          const int64_t column = part * a_.each + panel * panel_;
          multiply_and_map(worker.after(staged_bytes_), row, rows, column, product, c);
        } else {
          method_.multiply(product);
        }
        unit += panels;
        pace(product.columns * (a_.depth + rows));
      }
      row += rows;
    }
  }

  // Sets what differs between the panels of a block.
  void aim(const Worker& worker, int64_t batch, int64_t part, int64_t column, int64_t panels,
           ByteProduct& product) const {
    product.columns = std::min(panels * panel_, a_.each - column);
    product.first = part * a_.padded + column;
    product.a_shift = part * part_bytes_;
    product.c_shift = (part * a_.each + column) * finish_.size();
    if (filters_.weights == nullptr) return pack_factor(worker, batch, product);
    product.b = common_.b + product.first * product.depth * a_.group_size();
  }

  void multiply_and_map(const Worker& worker, int64_t row, int64_t rows, int64_t column,
                        ByteProduct& product, std::byte** c) const {
    const int64_t size = finish_.size(), pitch = product.columns * size;
    const std::byte* const* const a = product.a;
    product.c_shift = 0;
    list_addresses(static_cast<void*>(c), worker.scratch, std::min(block_rows_, rows), pitch);
    for (int64_t done = 0; done < rows; done += block_rows_) {
      product.a = a + done;
      product.rows = std::min(block_rows_, rows - done);
      method_.multiply(product);
      remainder_.rest->run(worker.after(block_bytes_), row + done, product.rows, column,
                           product.columns, {worker.scratch, pitch, size});
    }
    product.a = a;
  }

  Conditions conditions_;
  Method method_;
  const Arrangement& a_;
  int64_t panel_, panels_;  // Of one group. A depthwise window takes all its channels at once.
  int64_t part_bytes_;      // Of a staged pixel, for one group.
  uint8_t flip_;
  Matrix zeros_;
  ByteFilters filters_{};
  Matrix factor_;  // Without filters.
  Operand factor_zero_;
  Requantize finish_;
  Remainder remainder_;
  Patches patches_;
  Grid grid_;
  ImageLines lines_;
  std::vector<int32_t> offsets_;
  ByteProduct common_;  // What all blocks have in common.
  int64_t staged_bytes_, block_panels_, block_rows_, block_bytes_, batch_rows_, packed_at_;
};

}  // namespace

const Family kByteProductFamily = Family::of<ByteProductKernel>();

}  // namespace rabbet::cpu
