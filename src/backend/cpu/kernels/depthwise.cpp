// Float depthwise convolutions and pools.
#include "backend/cpu/kernels/depthwise.h"

#include <algorithm>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/epilogue.h"
#include "backend/cpu/parts/run_panels.h"
#include "backend/cpu/simd/slide.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// The floats of a block that the rest of an epilogue finishes at once.
constexpr int64_t kSlideBlock = 4096;
// So many output lines are computed together, which share most of their input lines.
constexpr int64_t kSlideLines = 8;
// Of maps that stream, a block has about so many floats, and fetches the next one's.
constexpr int64_t kStreamedBlock = 2048;
// With so many channels, the weights are not likely to be in the cache.
constexpr int64_t kManyChannels = 256;
// A run can be cancelled between stretches of a line that read so many floats.
constexpr int64_t kMostSlideReads = 1 << 22;
// An estimate: a tap loads a vector for its product, and so takes as long as two of a tile.
constexpr int64_t kTapInProducts = 2;
// An estimate: packing the filters takes as long as so many pixels.
constexpr double kPackingPixels = 4;
// Floats are read by the vector, so this many count as one step toward a look at the watch.
constexpr int64_t kReadsPerPace = 8;

double slide_seconds(const Convolution& c) {
  return multiply_seconds(
      static_cast<double>(count(c.output)) *
      static_cast<double>(kTapInProducts * count(c.window.size) + kSumOverhead));
}

// So many pixels, which lie `pitch` floats apart.
void fetch_pixels(const float* first, int64_t pixels, int64_t pitch, int64_t channels) {
  if (pitch == channels) channels *= std::exchange(pixels, 1);
  for (; pixels > 0; --pixels, first += pitch) {
    for (int64_t i = 0; i < channels; i += kLineFloats) __builtin_prefetch(first + i, 0, 2);
  }
  asm volatile("");  // GCC drops the calls of a function that does nothing but prefetch.
}

// For filters that each task packs.
int64_t packed_taps_bytes(const Convolution& c, const Stage& stage) {
  if (c.filters || stage.anchor.as<Pool>()) return 0;
  return round_up(count(c.window.size) * c.columns() * 4, kAlignment);
}

// As [taps][channels].
const float* pack_depthwise(const Site& site, const Constant& filters, const Constant& scale) {
  const WeightKey key{WeightKey::Form::depthwise, {filters.key(), key_if_any(scale)}};
  return reinterpret_cast<const float*>(
      site.packed(key, filters.type().bytes(), [&](std::byte* memory) {
        const Tensor source = filters.load();
        const int64_t channels = source.shape()[0];
        const int64_t taps = source.size() / channels;
        const std::vector<float> scales = column_scales(scale, channels);
        for (int64_t c = 0; c < channels; ++c) {
          for (int64_t t = 0; t < taps; ++t)
            reinterpret_cast<float*>(memory)[t * channels + c] =
                source.as<float>()[c * taps + t] * scales[c];
        }
      }));
}

class DepthwiseKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const Node& node = stage.anchor;
    const auto* conv = node.as<Conv>();
    if (stage.prologue || (conv == nullptr && !node.as<Pool>()) || !is_float_stage(graph, stage))
      return false;
    return graph.rank(node.inputs[0]) <= int64_t{kMostWindowedRank} &&
           (conv == nullptr || (conv->groups > 1 && graph.dim(node.inputs[0], -1) == conv->groups &&
                                graph.dim(node.outputs[0], -1) == conv->groups));
  }

  static Layout layout(const Graph&, const Stage& stage, ValueId value) {
    return value == stage.anchor.inputs[0] ? Layout::rows : Layout::any;
  }

  // Bands have no early task, in which a run's filters are found to be finite.
  static std::optional<RowUse> row_use(const Graph& graph, const Stage& stage) {
    if (stage.anchor.as<Conv>() && !graph.constant(stage.anchor.inputs[1])) return {};
    return window_rows(graph, stage);
  }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t) {
    const Convolution c = convolution_of(graph, stage);
    return {slide_seconds(c) + neighbour_seconds(graph, stage),
            std::max(kSlideBlock, kSlidePixels * c.columns()) * 4 + Mapper::kUsualScratchBytes +
                packed_taps_bytes(c, stage),
            c.filters ? c.filters.type().bytes() + c.columns() * 4 : 0};
  }

  explicit DepthwiseKernel(const Site& site)
      : DepthwiseKernel(site, convolution_of(site.graph, site.stage)) {}

  DepthwiseKernel(const Site& site, const Convolution& c)
      : c_(c),
        last_(c.window.size.size() - 1),
        width_(c.output[last_ + 1]),
        source_(site.operand(site.stage.anchor.inputs[0])),
        epilogue_(site, c,
                  {.scale = !site.stage.anchor.as<Pool>(),
                   .residual = false,
                   .hard_swish = true,
                   .activation = c.columns() >= gemm().lanes,
                   .bias_of_run = true}),
        packed_bytes_(packed_taps_bytes(c, site.stage)),
        grid_(site, slide_seconds(c) + neighbour_seconds(site.graph, site.stage), c.rows(),
              c.rows() >= kAmplePieces * width_ ? width_ : kSlidePixels, 1,
              {.column = packed_bytes_ > 0 ? kPackingPixels : 0, .again = 1}) {
    const Slides& routines = slides(isa_filled_by(c.columns()));
    if (const auto* pool = site.stage.anchor.as<Pool>()) {
      routine_ = pool->kind == Pool::Kind::max ? routines.max : routines.average;
      count_padding_ = pool->count_padding;
    } else {
      routine_ = routines.depthwise;
      if (c.filters) weights_ = pack_depthwise(site, c.filters, epilogue_.scale);
    }
    if (packed_bytes_ > 0) {
      filters_ = c.filters_of_run(site);
      packer_ = PanelPacker(site, filters_, epilogue_.scale, {.panel = c.columns()}, 1);
    }
    most_lines_ = count(c.window.size, 0, last_);
    streams_ = packed_bytes_ > 0 && streams_maps(site, c);
    const int64_t block = streams_ ? kStreamedBlock : kSlideBlock;
    block_pixels_ =
        epilogue_.rest || streams_
            ? std::min(width_,
                       std::max<int64_t>(block / c.columns() / kSlidePixels, 1) * kSlidePixels)
            : width_;
    pixel_reads_ = count(c.window.size) * c.columns();
    block_pixels_ =
        std::min(block_pixels_, round_up(kMostSlideReads / (pixel_reads_ + 1) + 1, kSlidePixels));
    block_lines_ =
        epilogue_.rest || streams_ || block_pixels_ < width_
            ? 1
            : std::clamp<int64_t>(kMostSlideReads / (pixel_reads_ * width_ + 1), 1, kSlideLines);
    lists_bytes_ = round_up(
        block_lines_ * (int64_t{sizeof(SlideLine)} + 2 * most_lines_ * int64_t{sizeof(float*)}),
        kAlignment);
    block_bytes_ = epilogue_.rest ? round_up(block_pixels_ * c.columns() * 4, kAlignment) : 0;
    tasks = grid_.tasks();
    scratch_bytes = epilogue_.bias_bytes() + packed_bytes_ + lists_bytes_ + block_bytes_ +
                    epilogue_.scratch_bytes();
  }

  void run(const Worker& worker, int64_t task) const override {
    const Grid::Share share = grid_.share(task);
    compute(worker, share.first_row, share.end_row);
  }

  void run_rows(const Worker& worker, int64_t image, int64_t first, int64_t end) const override {
    compute(worker, (image * c_.output[1] + first) * width_, (image * c_.output[1] + end) * width_);
  }

 private:
  void compute(const Worker& task, int64_t row, int64_t end) const {
    const Window& w = c_.window;
    const int64_t channels = c_.columns();
    const float* weights = weights_;
    if (packed_bytes_ > 0) {
      std::byte* packed = task.scratch + epilogue_.bias_bytes();
      packer_.pack(packed, filters_.data(task), 0, channels);
      weights = reinterpret_cast<const float*>(packed);
    }
    const Worker worker = task.after(epilogue_.bias_bytes() + packed_bytes_);
    Slide slide{.width = c_.input[last_ + 1],
                .pitch = source_.strides[last_ + 1],
                .channels = channels,
                .size = w.size[last_],
                .stride = w.strides[last_],
                .dilation = w.dilations[last_],
                .before = w.before[last_],
                .finish = epilogue_.bind(task),
                .after = count_padding_ ? w.after[last_] : -1};
    if (weights_ != nullptr && channels >= kManyChannels)
      slide.cold_weights = {weights_, weights_ + pixel_reads_};
    const Worker own = worker.after(lists_bytes_);
    Pace pace;
    auto* lines = reinterpret_cast<SlideLine*>(worker.scratch);
    auto** lists = reinterpret_cast<const float**>(lines + block_lines_);
    slide.out_pitch = epilogue_.rest ? channels : epilogue_.out.pitch() / 4;
    while (row < end) {
      const int64_t line = row / width_;
      slide.first = row - line * width_;
      const int64_t pixels = std::min({width_ - slide.first, block_pixels_, end - row});
      const int64_t count = pixels < width_ ? 1 : std::min(block_lines_, (end - row) / width_);
      slide.end = slide.first + pixels;
      for (int64_t i = 0; i < count; ++i) {
        lines[i] = find_inputs(worker, line + i, weights, lists + 2 * i * most_lines_);
        lines[i].out = reinterpret_cast<float*>(
            epilogue_.rest ? own.scratch : epilogue_.out.rows_from(worker, row + i * width_).data);
      }
      slide.lines = {lines, lines + count};
      if (streams_) fetch_next(worker, slide, row + pixels);
      routine_(slide);
      pace(count * pixels * pixel_reads_ / kReadsPerPace);
      if (epilogue_.rest)
        epilogue_.rest->run(own.after(block_bytes_), row, pixels, 0, channels,
                            {own.scratch, channels * 4, 4});
      row += count * pixels;
    }
  }

  // A vector of channels jumps from pixel to pixel, which no processor foresees. This asks for what
  // follows a block of one line: its results from `row` on, and the inputs that are new to it.
  void fetch_next(const Worker& worker, const Slide& s, int64_t row) const {
    if (row == c_.rows()) return;
    const int64_t pixels = std::min(block_pixels_, width_ - row % width_);
    const SlideLine& line = s.lines[0];
    for (int64_t i = std::max<int64_t>(line.count - c_.window.strides[0], 0); i < line.count; ++i)
      fetch_pixels(line.inputs[i] + s.end * s.stride * s.pitch, pixels * s.stride, s.pitch,
                   s.channels);
    fetch_pixels(reinterpret_cast<const float*>(epilogue_.out.rows_from(worker, row).data), pixels,
                 epilogue_.out.pitch() / 4, s.channels);
  }

  // Lists the input lines under one output line, and after room for all of them their weights.
  SlideLine find_inputs(const Worker& worker, int64_t line, const float* taps,
                        const float** inputs) const {
    const Window& w = c_.window;
    const float** weights = inputs + most_lines_;
    SlideLine found{inputs, weights};
    // A volume has a second axis of lines.
    const bool volume = last_ == 2;
    const int64_t inner = volume ? line % c_.output[2] : 0;
    if (volume) line /= c_.output[2];
    const int64_t image = line / c_.output[1], outer = line % c_.output[1];
    int64_t tap = 0;
    for (int64_t i = 0; i < w.size[0]; ++i) {
      const int64_t y = outer * w.strides[0] + i * w.dilations[0] - w.before[0];
      for (int64_t j = 0; j < (volume ? w.size[1] : 1); ++j, ++tap) {
        const int64_t z = volume ? inner * w.strides[1] + j * w.dilations[1] - w.before[1] : 0;
        if (y < c_.input[1] + w.after[0] && (!volume || z < c_.input[2] + w.after[1]))
          ++found.divisor;
        if (y < 0 || y >= c_.input[1] || z < 0 || z >= c_.input[2]) continue;
        inputs[found.count] = source_.row<float>(worker, image, y) + z * source_.strides[2];
        weights[found.count++] =
            taps != nullptr ? taps + tap * w.size[last_] * c_.columns() : nullptr;
      }
    }
    if (!count_padding_) found.divisor = found.count;
    return found;
  }

  Convolution c_;
  size_t last_;  // The last spatial axis.
  int64_t width_;
  Operand source_;
  Epilogue epilogue_;
  int64_t packed_bytes_;
  Grid grid_;
  void (*routine_)(const Slide&);
  const float* weights_ = nullptr;  // If they are constant.
  Operand filters_;                 // Otherwise.
  PanelPacker packer_;
  bool count_padding_ = false, streams_ = false;
  int64_t most_lines_, pixel_reads_, lists_bytes_, block_pixels_, block_lines_, block_bytes_;
};

}  // namespace

std::unique_ptr<Kernel> make_depthwise(const Site& site, const Convolution& geometry) {
  return std::make_unique<DepthwiseKernel>(site, geometry);
}

const Family kDepthwiseFamily = Family::of<DepthwiseKernel>();

}  // namespace rabbet::cpu
