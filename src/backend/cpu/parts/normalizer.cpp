#include "backend/cpu/parts/normalizer.h"

#include <algorithm>
#include <numeric>

#include "backend/cpu/parts/scalars.h"
#include "backend/cpu/parts/slabs.h"

namespace rabbet::cpu {
namespace {

constexpr int64_t kStrip = kMostTileColumns;  // The most columns that are measured at once.
// Threads share the columns in runs of about so many at least, so that they share few cache lines.
constexpr int64_t kLeastStrip = 2 * kLineFloats;
// Up to so many floats, a line costs more to measure across its vector than to tilt and tilt back.
constexpr int64_t kLongestTiltedLine = 40;
// An estimate, for each element.
constexpr double kNormalizeSeconds = 5e-10;

// The axes that are neighbours of the first, and the rest.
std::pair<std::span<const int64_t>, std::span<const int64_t>> split_axes(const Graph& graph,
                                                                         ValueId x,
                                                                         const Dims& axes) {
  const std::span all(axes.begin(), axes.end());
  size_t near = all.size();
  while (!are_neighbours(graph, x, all.first(near))) --near;
  return {all.first(near), all.subspan(near)};
}

Around around_axes(const Graph& graph, const Stage& stage, const Dims& axes) {
  const ValueId x = stage.anchor.inputs[0];
  return Around(graph.shape(x), axes.front(), split_axes(graph, x, axes).first.back());
}

// What the sink must take at once.
int64_t least_block(const Around& x) { return x.inner == 1 ? x.extent : std::min(kStrip, x.inner); }

}  // namespace

bool Normalizer::supports_along(const Graph& graph, const Stage& stage, const Dims& axes) {
  const ValueId x = stage.anchor.inputs[0];
  if (graph.dtype(x) != DType::f32 || axes.empty() || !Sink::takes(graph, stage)) return false;
  const std::span rest = split_axes(graph, x, axes).second;
  if (rest.empty()) return true;
  Extent group = 1;
  for (int64_t axis = rest.front(); axis < graph.rank(x); ++axis) {
    if (std::ranges::count(rest, axis) == 0 && graph.dim(x, axis) != 1) return false;
    group *= graph.dim(x, axis);
  }
  return group <= kStrip;
}

Layout Normalizer::layout_along(const Graph& graph, const Stage& stage, ValueId value,
                                const Dims& axes) {
  const ValueId x = stage.anchor.inputs[0];
  const int64_t last = split_axes(graph, x, axes).first.back();
  return Sink::layout(stage, value, layout_of_slabs(graph, x, axes.front(), last));
}

Cost Normalizer::cost_along(const Graph& graph, const Stage& stage, const Dims& axes) {
  return Sink::cost(graph, stage, least_block(around_axes(graph, stage, axes)));
}

Normalizer::Normalizer(const Site& site, const Dims& axes, Normal normal, float epsilon)
    : axes_(axes),
      shape_(around_axes(site.graph, site.stage, axes)),
      normal_(normal),
      epsilon_(epsilon) {
  refit(site);
}

bool Normalizer::refit(const Site& site) {
  const ValueId x = site.stage.anchor.inputs[0];
  x_ = site.operand(x);
  shape_ = around_axes(site.graph, site.stage, axes_);
  const std::span rest = split_axes(site.graph, x, axes_).second;
  group_ = rest.empty() ? 1 : count(site.graph.shape(x), rest.front(), x_.shape.size());
  sink_.fit(site, least_block(shape_));
  pitch_ = pitch_of_slabs(x_, shape_);
  tiled_ = group_ == 1 ? slabs_in_tile(shape_, pitch_, kLongestTiltedLine) : 0;
  const bool narrow = shape_.inner < kLineFloats && pitch_ == shape_.inner;
  lump_ = narrow && tiled_ == 0 && shape_.extent >= 2 * kLineFloats ? kLineFloats : 1;
  granule_ = std::lcm(group_, kLineFloats);
  const int64_t strips = ceil_div(shape_.inner, std::max(kLeastStrip, granule_));
  tasks =
      site.split(static_cast<double>(count(x_.shape)) * kNormalizeSeconds, shape_.outer * strips);
  parts_ = std::min(strips, ceil_div(tasks, shape_.outer));
  scratch_bytes = sink_.scratch_bytes();
  return true;
}

void Normalizer::run(const Worker& worker, int64_t task) const {
  const int64_t first = cut(shape_.outer * parts_, tasks, task);
  const int64_t end = cut(shape_.outer * parts_, tasks, task + 1);
  if (tiled_ > 0) return in_tiles(worker, first, end);
  if (shape_.inner == 1) return along_rows(worker, first, end);
  const int64_t strip = kStrip / group_ * group_;
  for (int64_t i = first; i < end; ++i) {
    const int64_t last = cut(shape_.inner, parts_, i % parts_ + 1, granule_);
    for (int64_t c = cut(shape_.inner, parts_, i % parts_, granule_); c < last; c += strip) {
      down_columns(worker, i / parts_, c, std::min(strip, last - c));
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

void Normalizer::in_tiles(const Worker& worker, int64_t first, int64_t end) const {
  alignas(kAlignment) float tile[kTileFloats];
  const int64_t size = shape_.extent * shape_.inner, pitch = shape_.inner == 1 ? pitch_ : size;
  for (; first < end; first += tiled_) {
    const int64_t slabs = std::min(tiled_, end - first), columns = slabs * shape_.inner;
    tilt(tile, x_.data<float>(worker) + first * pitch, slabs, size, pitch);
    const Floats x{tile, shape_.extent, columns, columns};
    Figures figures;
    measure(x, figures);
    reductions().normalize_columns(normal_, x, figures.shifts, figures.scales, tile);
    tilt(sink_.open<float>(worker, first * size), tile, size, slabs, slabs);
    sink_.close(worker, first * size, slabs * size);
  }
}

void Normalizer::down_columns(const Worker& worker, int64_t outer, int64_t column,
                              int64_t columns) const {
  const float* top = x_.data<float>(worker) + outer * shape_.extent * pitch_ + column;
  Figures figures;
  measure({top, shape_.extent, columns, pitch_}, figures);
  const int64_t height = columns == shape_.inner ? sink_.capacity() / columns / lump_ * lump_ : 1;
  for (int64_t row = 0; row < shape_.extent; row += height) {
    const Floats x{top + row * pitch_, std::min(height, shape_.extent - row), columns, pitch_};
    const int64_t at = (outer * shape_.extent + row) * shape_.inner + column;
    auto* y = sink_.open<float>(worker, at);
    for (const Floats part : lumped(x)) {
      reductions().normalize_columns(normal_, part, figures.shifts, figures.scales, y);
      y += part.rows * part.columns;
    }
    sink_.close(worker, at, x.rows * columns);
  }
}

// The whole lumps, and the rest as one short row.
std::array<Floats, 2> Normalizer::lumped(Floats x) const {
  if (lump_ == 1) return {x, {}};
  const int64_t width = lump_ * x.columns, lumps = x.rows / lump_;
  return {{{x.data, lumps, width, width},
           {x.data + lumps * width, 1, x.rows % lump_ * x.columns, width}}};
}

// Gives all columns that are normalized together the fold of their figures.
void Normalizer::share(Fold fold, float* figures, int64_t columns) const {
  if (lump_ > 1)
    reductions().fold_columns(fold, {figures + columns, lump_ - 1, columns, columns}, figures);
  for (float* group = figures; group_ > 1 && group < figures + columns; group += group_) {
    reductions().fold_rows(fold, {group + 1, 1, group_ - 1, 0}, group);
    std::fill_n(group, group_, *group);
  }
  for (int64_t i = columns; i < lump_ * columns; ++i) figures[i] = figures[i - columns];
}

void Normalizer::measure(Floats x, Figures& figures) const {
  const Reductions& routines = reductions();
  const bool exponential = normal_ == Normal::softmax || normal_ == Normal::log_softmax;
  const Fold center = exponential ? Fold::max : Fold::sum;
  const int64_t width = lump_ * x.columns, terms = x.rows * group_;
  std::fill_n(figures.shifts, width, identity<float>(center));
  std::fill_n(figures.scales, width, 0);
  if (normal_ != Normal::rms) {
    for (const Floats part : lumped(x)) routines.fold_columns(center, part, figures.shifts);
    share(center, figures.shifts, x.columns);
  }
  if (normal_ == Normal::layer) routines.divide(figures.shifts, width, terms);
  for (const Floats part : lumped(x))
    routines.spread_of_columns(normal_, part, figures.shifts, figures.scales);
  share(Fold::sum, figures.scales, x.columns);
  routines.scales_of(normal_, epsilon_, terms, figures.scales, width);
}

}  // namespace rabbet::cpu
