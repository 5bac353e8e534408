#include "backend/cpu/parts/convolution.h"

#include <algorithm>
#include <numeric>

#include "backend/cpu/parts/panels.h"
#include "backend/cpu/simd/gemm.h"

namespace rabbet::cpu {
namespace {

// An estimate for reading a byte of filters again.
constexpr double kFilterByteSeconds = 1.5e-11;
// More tasks even out the threads. That is worth a share of the work for each thread that may be
// the slow one, within bounds.
constexpr double kEvennessOfThread = 0.01, kLeastEvenness = 0.04, kMostEvenness = 0.15;

const Window* window_of(const Node& node) {
  if (const auto* conv = node.as<Conv>()) return &conv->window;
  const auto* pool = node.as<Pool>();
  return pool != nullptr ? &pool->window : nullptr;
}

}  // namespace

bool Convolution::is_pointwise() const {
  for (size_t i = 0; i < window.size.size(); ++i) {
    if (window.size[i] != 1 || window.before[i] > 0 ||
        (output[i + 1] - 1) * window.strides[i] - window.before[i] >= input[i + 1]) {
      return false;
    }
  }
  return true;
}

Operand Convolution::beside_output(Operand operand) const {
  for (size_t i = 0; i < phase.size(); ++i)
    operand = operand.sliced(i + 1, phase[i], output[i + 1], spacing[i]);
  return operand;
}

Operand Convolution::filters_of_run(const Site& site) const {
  Operand all = site.operand(site.stage.anchor.inputs[1]);
  for (size_t i = 0; i < first_tap.size(); ++i)
    all = all.sliced(i + 1, first_tap[i], window.size[i], tap_spacing[i]);
  return all;
}

Constant as_filters(const Constant& factor) {
  const Shape& shape = factor.type().shape;
  const auto rank = std::ssize(shape);
  return factor.viewed(
      {{shape[rank - 1], shape[rank - 2]}, {rank - 1, rank - 2}, {1, 1}, Dims(rank)});
}

Convolution convolution_of(const Graph& graph, const Stage& stage) {
  const Node& node = stage.anchor;
  Convolution result{graph.shape(node.inputs[0]), graph.shape(node.outputs[0])};
  if (const Window* window = window_of(node)) result.window = *window;
  if (const auto* conv = node.as<Conv>()) {
    result.groups = conv->groups;
    result.filters = graph.constant(node.inputs[1]);
  } else if (node.as<Pool>()) {
    result.groups = result.columns();
  } else {
    result.has_batches = graph.type(node.inputs[1]).size() != result.depth() * result.columns();
    if (!result.has_batches) result.filters = graph.constant(node.inputs[1]);
  }
  return result;
}

Convolution trimmed_convolution_of(const Graph& graph, const Stage& stage) {
  Convolution c = convolution_of(graph, stage);
  Window& w = c.window;
  for (size_t i = 0; c.filters && i < w.size.size(); ++i) {
    if (w.dilations[i] == 1) continue;
    const int64_t first = ceil_div(
        std::max<int64_t>(w.before[i] - (c.output[i + 1] - 1) * w.strides[i], 0), w.dilations[i]);
    const int64_t end = std::min(w.size[i], ceil_div(c.input[i + 1] + w.before[i], w.dilations[i]));
    if (end <= first || end - first == w.size[i]) continue;
    View taps = View::permutation(c.filters.type().shape, iota(std::ssize(c.input)));
    taps.starts[i + 1] = first;
    taps.shape[i + 1] = w.size[i] = end - first;
    w.before[i] -= first * w.dilations[i];
    c.filters = c.filters.viewed(taps);
  }
  return c;
}

std::vector<Convolution> phases_of(const Graph& graph, const Stage& stage) {
  const auto& [window, groups] = *stage.anchor.as<ConvTranspose>();
  const Constant& filters = graph.constant(stage.anchor.inputs[1]);
  const Shape& output = graph.shape(stage.anchor.outputs[0]);
  const size_t axes = window.size.size();
  Dims counts(axes);
  for (size_t i = 0; i < axes; ++i) counts[i] = std::min(window.strides[i], output[i + 1]);
  std::vector<Convolution> phases;
  Dims phase(axes);
  do {
    Convolution c{
        graph.shape(stage.anchor.inputs[0]), output, window, groups, {}, phase, window.strides};
    View taps = View::permutation(graph.shape(stage.anchor.inputs[1]), iota(std::ssize(output)));
    for (size_t i = 0; i < axes; ++i) {
      // Tap k reaches this phase if stride divides phase + before - k * dilation. Later taps read
      // earlier pixels, so they are taken from the last one down.
      const int64_t stride = window.strides[i], dilation = window.dilations[i];
      const int64_t common = std::gcd(stride, dilation);
      const auto distance = [&](int64_t k) { return phase[i] + window.before[i] - k * dilation; };
      int64_t last = window.size[i] - 1;
      while (last >= 0 && distance(last) % stride != 0) --last;
      c.output[i + 1] = ceil_div(output[i + 1] - phase[i], stride);
      c.window.size[i] = taps.shape[i + 1] = last < 0 ? 0 : last / (stride / common) + 1;
      c.window.strides[i] = 1;
      c.window.dilations[i] = last < 0 ? 1 : dilation / common;
      c.window.before[i] = last < 0 ? 0 : -distance(last) / stride;
      taps.starts[i + 1] = std::max<int64_t>(last, 0);
      taps.steps[i + 1] = -stride / common;
      c.first_tap.push_back(std::max<int64_t>(last, 0));
      c.tap_spacing.push_back(-stride / common);
    }
    if (filters) c.filters = filters.viewed(taps);
    phases.push_back(std::move(c));
  } while (advance(phase, counts));
  return phases;
}

std::optional<RowUse> window_rows(const Graph&, const Stage& stage) {
  const Window* window = window_of(stage.anchor);
  if (window == nullptr || window->size.size() != 2) return {};
  return RowUse{window->strides[0], window->before[0], window->reach(0)};
}

double direct_seconds(const Convolution& c) {
  return multiply_seconds(static_cast<double>(c.rows()) *
                          static_cast<double>(packed_size(c.depth(), c.columns())));
}

double band_seconds(const Convolution& c, int64_t rows, int64_t filter_bytes) {
  const int64_t bands = rows > 0 ? c.output[0] * ceil_div(c.output[1], rows) : 1;
  return static_cast<double>(bands) *
         (kBandSeconds + static_cast<double>(filter_bytes) * kFilterByteSeconds);
}

Grid::Grid(const Site& site, double seconds, int64_t rows, int64_t row_granule, int64_t columns,
           Overheads overheads)
    : rows_(rows), row_granule_(row_granule), columns_(columns) {
  const int64_t row_units = ceil_div(rows, row_granule);
  const int64_t tasks = site.split(seconds, row_units * columns);
  const int64_t busy = std::min<int64_t>(tasks, site.threads);
  const auto largest_task = [&](int64_t row_parts, int64_t column_parts) {
    const auto height =
        static_cast<double>(std::min(rows, ceil_div(row_units, row_parts) * row_granule));
    return (height + overheads.column) *
           (static_cast<double>(ceil_div(columns, column_parts)) + overheads.row);
  };
  for (int64_t column_parts = 1; column_parts <= std::min(busy, columns); ++column_parts) {
    const int64_t row_parts = std::min(row_units, busy / column_parts);
    if (largest_task(row_parts, column_parts) >= largest_task(row_parts_, column_parts_)) continue;
    row_parts_ = row_parts;
    column_parts_ = column_parts;
  }
  // Each thread's block is cut further where that costs next to nothing, so that a fast core can
  // take over the end of a slow one's.
  const int64_t height = ceil_div(row_units, row_parts_), width = ceil_div(columns, column_parts_);
  const auto block_work = [&](int64_t row_cuts, int64_t column_cuts) {
    const auto repeated = [&](int64_t cuts) {
      return 1 + overheads.again * static_cast<double>(cuts - 1);
    };
    return (static_cast<double>(height * row_granule) + overheads.column * repeated(row_cuts)) *
           (static_cast<double>(width) + overheads.row * repeated(column_cuts));
  };
  const int64_t each = tasks / busy;
  const double price =
      1 + std::clamp(kEvennessOfThread * site.threads, kLeastEvenness, kMostEvenness);
  for (int64_t column_cuts = std::min(each, columns / column_parts_); column_cuts > 0;
       --column_cuts) {
    for (int64_t row_cuts = std::min(each / column_cuts, row_units / row_parts_);
         row_cuts * column_cuts > row_cuts_ * column_cuts_; --row_cuts) {
      if (block_work(row_cuts, column_cuts) > price * block_work(1, 1)) continue;
      row_cuts_ = row_cuts;
      column_cuts_ = column_cuts;
    }
  }
}

Grid::Share Grid::share(int64_t task) const {
  if (tasks() == 1) return {0, rows_, 0, columns_};
  const int64_t block = task / (row_cuts_ * column_cuts_),
                within = task % (row_cuts_ * column_cuts_);
  const int64_t row = block / column_parts_ * row_cuts_ + within / column_cuts_;
  const int64_t column = block % column_parts_ * column_cuts_ + within % column_cuts_;
  const int64_t down = row_parts_ * row_cuts_, across = column_parts_ * column_cuts_;
  return {cut(rows_, down, row, row_granule_), cut(rows_, down, row + 1, row_granule_),
          cut(columns_, across, column), cut(columns_, across, column + 1)};
}

}  // namespace rabbet::cpu
