// FilterGradient over float32. The result is cut into blocks, which are summed in the scratch and
// then finished, once. Where it is small the pixels are cut too, into spans that depend on the
// shape alone: early tasks sum those, and their sums are added in order.
#include <algorithm>
#include <bit>

#include "backend/cpu/families.h"
#include "backend/cpu/gradients/filter_sums.h"
#include "backend/cpu/parts/epilogue.h"
#include "backend/cpu/parts/sink.h"
#include "backend/cpu/simd/sampling.h"

namespace rabbet::cpu {
namespace {

// Offsets into what is staged have 32 bits.
constexpr int64_t kMostTaps = 1 << 20;
// A span has so many pixels at least, and all spans' sums so many floats at most.
constexpr int64_t kLeastSpanPixels = 512, kMostSpanFloats = 5 << 16, kMostSpans = 32;
// Each block reads its operands for itself, so blocks are large. Their sums need not stay near.
constexpr int64_t kMostBlockFloats = 9 << 14;
// A frugal stage has so many times less of those, and of what it stages.
constexpr int64_t kFrugalShare = 4;
// Sums are transposed only if their vectors are then so much better filled.
constexpr double kWorthTransposing = 1.1;

// The lanes that a product takes for each of so many columns. One vector is as slow as two.
double lanes_per_column(int64_t columns) {
  const int64_t lanes = gemm().lanes;
  return static_cast<double>(std::max(round_up(columns, lanes), 2 * lanes)) /
         static_cast<double>(columns);
}

bool reads_each_pixel_once(const Graph& graph, const Node& node) {
  const Window& w = node.as<FilterGradient>()->window;
  for (int64_t a = 0; a < std::ssize(w.size); ++a) {
    if (w.size[a] != 1 || w.strides[a] != 1 || w.before[a] != 0 ||
        graph.dim(node.inputs[0], a + 1) != graph.dim(node.inputs[1], a + 1))
      return false;
  }
  return true;
}

// So many elements in nearly equal parts, which start at multiples of the granule.
struct EvenParts {
  void limit(int64_t most) { count = ceil_div(granules(), std::max<int64_t>(most / granule, 1)); }
  int64_t granules() const { return ceil_div(total, granule); }
  int64_t largest() const { return std::min(total, ceil_div(granules(), count) * granule); }
  // The start and the size of part `index % count`. The quotient is left in `index`.
  std::pair<int64_t, int64_t> take(int64_t& index) const {
    const int64_t part = index % count, start = cut(total, count, part, granule);
    index /= count;
    return {start, cut(total, count, part + 1, granule) - start};
  }

  int64_t total, granule, count = 1;
};

// All that follows from the shapes and the number of threads.
struct FilterWork {
  FilterWork(const Graph& graph, const Stage& stage, int64_t threads)
      : shape(graph, stage.anchor),
        groups{shape.groups, shape.is_depthwise() ? kLineFloats : 1},
        channels{shape.channels, kLineFloats},
        outputs{shape.outputs, gemm().panel} {
    const int64_t share = stage.frugal ? kFrugalShare : 1, near_bytes = cache_bytes() / 2 / share;
    sums = (shape.is_matrix() ? matrix_sums : direct_sums)(shape, near_bytes);
    if (auto other = winograd_sums(shape, near_bytes); other && other->seconds < sums->seconds)
      sums = std::move(other);
    seconds = sums->seconds + neighbour_seconds(graph, stage);
    const int64_t floats =
        shape.taps * shape.channels * round_up(shape.groups * shape.outputs, kLineFloats);
    spans = std::min({shape.pixels / kLeastSpanPixels, kMostSpanFloats / floats, sums->steps});
    spans =
        static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp<int64_t>(spans, 1, kMostSpans)));

    channels.limit(sums->widest);
    const int64_t columns = kMostBlockFloats / share / (shape.taps * channels.largest());
    outputs.limit(columns);
    const bool is_whole = channels.count == 1 && outputs.count == 1;
    groups.limit(is_whole ? std::min(sums->widest / shape.channels, columns / shape.outputs) : 1);
    share_among(std::min(threads, static_cast<int64_t>(seconds / kLeastTaskSeconds)));

    largest = {groups.largest(), channels.largest(), outputs.largest()};
    largest.pitch = odd_lines(largest.columns());
    const int64_t rows = shape.taps * largest.channels;
    block_bytes = rows * largest.pitch * 4;
    turned_bytes = shape.swapped ? 0 : rows * kLineFloats * 4;
  }

  int64_t blocks() const { return groups.count * channels.count * outputs.count; }
  int64_t scratch_bytes(int64_t finish_bytes) const {
    return (spans == 1 ? block_bytes : 0) +
           std::max(sums->scratch_bytes(largest), turned_bytes + finish_bytes);
  }

  // Cuts the blocks further until so many threads have equal work.
  void share_among(int64_t threads) {
    const auto can_cut = [](const EvenParts& parts) { return parts.count < parts.granules(); };
    while (threads > 1 && blocks() * spans % threads != 0 &&
           blocks() * spans < kAmplePieces * threads) {
      const bool is_tall = shape.taps * channels.largest() > outputs.largest();
      EvenParts& parts = can_cut(groups)                                       ? groups
                         : can_cut(channels) && (is_tall || !can_cut(outputs)) ? channels
                                                                               : outputs;
      if (!can_cut(parts)) return;
      ++parts.count;
    }
  }

  FilterShape shape;
  EvenParts groups, channels, outputs;
  std::unique_ptr<FilterSums> sums;
  double seconds;
  int64_t spans;
  FilterBlock largest;
  int64_t block_bytes, turned_bytes;  // Of its sums, and of a strip of them that is transposed.
};

class FilterGradientKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const Node& node = stage.anchor;
    const auto* op = node.as<FilterGradient>();
    return op != nullptr && graph.dtype(node.inputs[0]) == DType::f32 &&
           op->window.size.size() < kPixelAxes && count(op->window.size) <= kMostTaps &&
           Sink::takes(graph, stage);
  }

  static Layout layout(const Graph& graph, const Stage& stage, ValueId value) {
    const Node& node = stage.anchor;
    const ValueId x = node.inputs[0], dy = node.inputs[1];
    if (value != x && value != dy) return Layout::any;
    if (value == dy || reads_each_pixel_once(graph, node)) return Layout::pitched;
    return graph.dim(x, -1) <= kPictureChannels ? Layout::any : Layout::rows;
  }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    const FilterWork work(graph, stage, 1);
    return {work.seconds, work.scratch_bytes(Mapper::kUsualScratchBytes),
            constant_bytes(graph, stage)};
  }

  explicit FilterGradientKernel(const Site& site) : work_(site.graph, site.stage, site.threads) {
    const FilterShape& shape = work_.shape;
    const ValueIds& inputs = site.stage.anchor.inputs;
    x_ = site.operand(inputs[shape.swapped ? 1 : 0]);
    const Operand dy = site.operand(inputs[shape.swapped ? 0 : 1]);
    dy_ = Matrix(dy, dy.shape);
    strides_ = shape.axes.strides_of(x_);
    if (shape.pointwise) strides_.back() = Matrix(x_, x_.shape).pitch() / 4;
    Mapper::fit_finish(finish_, site);
    const int64_t units = work_.blocks() * work_.spans;
    tasks = site.split(work_.seconds, units);
    if (tasks > site.threads) tasks = units;
    if (work_.spans > 1) {
      early_tasks = tasks;
      tasks = std::min(tasks, work_.blocks());
      shared_bytes = units * work_.block_bytes;
    }
    scratch_bytes = work_.scratch_bytes(finish_->scratch_bytes());
  }

  void run_early(const Worker& worker, int64_t task) const override {
    const int64_t blocks = work_.blocks(), units = blocks * work_.spans;
    for (int64_t i = cut(units, early_tasks, task); i < cut(units, early_tasks, task + 1); ++i)
      sum(worker, place_of(i % blocks), i / blocks, shared_sums(worker, i));
  }

  void run(const Worker& worker, int64_t task) const override {
    const int64_t blocks = work_.blocks();
    for (int64_t i = cut(blocks, tasks, task); i < cut(blocks, tasks, task + 1); ++i) {
      const PlacedBlock block = place_of(i);
      if (work_.spans == 1) {
        auto* sums = reinterpret_cast<float*>(worker.scratch);
        sum(worker.after(work_.block_bytes), block, 0, sums);
        finish(worker.after(work_.block_bytes), block, sums);
        continue;
      }
      float* sums = shared_sums(worker, i);
      const int64_t floats = work_.shape.taps * block.channels * block.pitch;
      for (int64_t span = 1; span < work_.spans; ++span)
        sampling().accumulate(sums, shared_sums(worker, span * blocks + i), 1, true, 1, floats, 0);
      finish(worker, block, sums);
    }
  }

 private:
  struct PlacedBlock : FilterBlock {
    int64_t group, channel, column;  // The first of each; columns count through all groups.
  };

  PlacedBlock place_of(int64_t index) const {
    const auto [channel, channels] = work_.channels.take(index);
    const auto [output, outputs] = work_.outputs.take(index);
    const auto [group, groups] = work_.groups.take(index);
    return {{groups, channels, outputs, work_.largest.pitch},
            group,
            channel,
            group * work_.shape.outputs + output};
  }

  float* shared_sums(const Worker& worker, int64_t unit) const {
    return reinterpret_cast<float*>(worker.shared + unit * work_.block_bytes);
  }

  void sum(const Worker& worker, const PlacedBlock& block, int64_t span, float* sums) const {
    const int64_t channel = block.group * work_.shape.channels + block.channel;
    const FilterFactors factors{
        x_.data<float>(worker) + channel * x_.strides.back(),
        strides_,
        x_.strides.back(),
        {dy_.rows_from(worker, 0).data + block.column * dy_.step(), dy_.pitch(), dy_.step()}};
    const int64_t steps = work_.sums->steps;
    work_.sums->sum(factors, block, cut(steps, work_.spans, span),
                    cut(steps, work_.spans, span + 1), sums, worker.scratch);
  }

  void finish(const Worker& worker, const PlacedBlock& block, const float* sums) const {
    if (work_.shape.swapped) {
      return finish_->run(worker, block.channel, block.channels, block.column, block.outputs,
                          float_block(sums, block.pitch));
    }
    const int64_t taps = work_.shape.taps, each = taps * block.channels;
    auto* turned = reinterpret_cast<float*>(worker.scratch);
    for (int64_t column = 0; column < block.columns(); column += kLineFloats) {
      const int64_t some = std::min(kLineFloats, block.columns() - column);
      loops().copy(float_block(turned, each), float_block(sums + column, 1, block.pitch), some,
                   each, 4);
      finish_->run(worker.after(work_.turned_bytes), (block.column + column) * taps, some * taps,
                   block.channel, block.channels, float_block(turned, block.channels));
    }
  }

  FilterWork work_;
  Operand x_;
  Pixel strides_;
  Matrix dy_;
  std::optional<Mapper> finish_;
};

}  // namespace

FilterShape::FilterShape(const Graph& graph, const Node& node)
    : axes(node.as<FilterGradient>()->window, graph.shape(node.inputs[0]),
           graph.shape(node.inputs[1])),
      groups(node.as<FilterGradient>()->groups),
      channels(graph.shape(node.inputs[0]).back() / groups),
      outputs(graph.shape(node.inputs[1]).back() / groups),
      taps(count(axes.all(&PixelAxis::size))),
      pixels(count(axes.all(&PixelAxis::output))),
      pointwise(reads_each_pixel_once(graph, node)) {
  if (!pointwise) return;
  axes.fill({});
  axes.back() = {.input = pixels, .output = pixels};
  swapped =
      is_matrix() && lanes_per_column(channels) <= kWorthTransposing * lanes_per_column(outputs);
  if (swapped) std::swap(channels, outputs);
}

const Family kFilterGradientFamily = Family::of<FilterGradientKernel>();

}  // namespace rabbet::cpu
