#include "backend/cpu/parts/normalizer.h"

#include <algorithm>

namespace rabbet::cpu {
namespace {

constexpr int64_t kStrip = 512;  // The most columns that are measured at once.
// Threads share the columns in runs of about so many at least, so that they share few cache lines.
constexpr int64_t kLeastStrip = 2 * kLineFloats;
// An estimate, for each element.
constexpr double kNormalizeSeconds = 5e-10;

Around around_axes(const Graph& graph, const Stage& stage, const Dims& axes) {
  return Around(graph.shape(stage.anchor.inputs[0]), axes.front(), axes.back());
}

// What the sink must take at once, and the bytes of the columns' figures.
int64_t least_block(const Around& x) { return x.inner == 1 ? x.extent : std::min(kStrip, x.inner); }
int64_t figure_bytes(const Around& x) { return x.inner == 1 ? 0 : 2 * kStrip * 4; }

}  // namespace

bool Normalizer::supports_along(const Graph& graph, const Stage& stage, const Dims& axes) {
  const ValueId x = stage.anchor.inputs[0];
  if (graph.dtype(x) != DType::f32 || axes.empty() || !Sink::takes(graph, stage)) return false;
  for (int64_t axis = axes.front(); axis < axes.back(); ++axis) {
    if (std::ranges::count(axes, axis) == 0 && graph.dim(x, axis) != 1) return false;
  }
  return true;
}

// Rows may lie apart where they are the last axis.
Layout Normalizer::layout_along(const Graph& graph, const Stage& stage, ValueId value,
                                const Dims& axes) {
  const ValueId x = stage.anchor.inputs[0];
  Extent extent = 1, inner = 1;
  for (int64_t axis = axes.front(); axis < graph.rank(x); ++axis)
    (axis <= axes.back() ? extent : inner) *= graph.dim(x, axis);
  const bool pitched = always_equal(inner == 1 ? extent : inner, graph.dim(x, -1));
  return Sink::layout(stage, value, pitched ? Layout::pitched : Layout::dense);
}

Cost Normalizer::cost_along(const Graph& graph, const Stage& stage, const Dims& axes) {
  const Around x = around_axes(graph, stage, axes);
  return Sink::cost(graph, stage, least_block(x), figure_bytes(x));
}

Normalizer::Normalizer(const Site& site, const Dims& axes, Normal normal, float epsilon)
    : first_axis_(axes.front()),
      last_axis_(axes.back()),
      shape_(around_axes(site.graph, site.stage, axes)),
      normal_(normal),
      epsilon_(epsilon) {
  refit(site);
}

bool Normalizer::refit(const Site& site) {
  const ValueId x = site.stage.anchor.inputs[0];
  x_ = site.operand(x);
  shape_ = Around(site.graph.shape(x), first_axis_, last_axis_);
  sink_.fit(site, least_block(shape_));
  pitch_ = shape_.inner == 1 ? shape_.extent : shape_.inner;
  if (pitch_ == x_.shape.back()) pitch_ = Matrix(x_, x_.shape).pitch() / 4;
  const int64_t strips = shape_.inner == 1 ? 1 : ceil_div(shape_.inner, kLeastStrip);
  tasks =
      site.split(static_cast<double>(count(x_.shape)) * kNormalizeSeconds, shape_.outer * strips);
  parts_ = std::min(strips, ceil_div(tasks, shape_.outer));
  scratch_bytes = sink_.scratch_bytes() + figure_bytes(shape_);
  return true;
}

void Normalizer::run(const Worker& worker, int64_t task) const {
  const int64_t first = cut(shape_.outer * parts_, tasks, task);
  const int64_t end = cut(shape_.outer * parts_, tasks, task + 1);
  if (shape_.inner == 1) return along_rows(worker, first, end);
  for (int64_t i = first; i < end; ++i) {
    const int64_t last = cut(shape_.inner, parts_, i % parts_ + 1, kLineFloats);
    for (int64_t c = cut(shape_.inner, parts_, i % parts_, kLineFloats); c < last; c += kStrip) {
      down_columns(worker, i / parts_, c, std::min(kStrip, last - c));
    }
  }
}

void Normalizer::along_rows(const Worker& worker, int64_t first, int64_t end) const {
  const int64_t n = shape_.extent;
  const int64_t height = sink_.capacity() / n;
  for (int64_t row = first; row < end; row += height) {
    const Floats x{x_.data<float>(worker) + row * pitch_, std::min(height, end - row), n, pitch_};
    reductions().normalize_rows(normal_, epsilon_, x, sink_.open<float>(worker, row * n));
    sink_.close(worker, row * n, x.rows * n);
  }
}

void Normalizer::down_columns(const Worker& worker, int64_t outer, int64_t column,
                              int64_t columns) const {
  auto* shifts = reinterpret_cast<float*>(worker.scratch + sink_.scratch_bytes());
  float* scales = shifts + kStrip;
  const float* top = x_.data<float>(worker) + outer * shape_.extent * pitch_ + column;
  reductions().measure_columns(normal_, epsilon_, {top, shape_.extent, columns, pitch_}, shifts,
                               scales);
  const int64_t height = columns == shape_.inner ? sink_.capacity() / columns : 1;
  for (int64_t row = 0; row < shape_.extent; row += height) {
    const Floats x{top + row * pitch_, std::min(height, shape_.extent - row), columns, pitch_};
    const int64_t at = (outer * shape_.extent + row) * shape_.inner + column;
    reductions().normalize_columns(normal_, x, shifts, scales, sink_.open<float>(worker, at));
    sink_.close(worker, at, x.rows * columns);
  }
}

}  // namespace rabbet::cpu
