// Gather and Resize: each row of the result is one row of the operand, or a blend of a few.
#include <algorithm>
#include <utility>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/sink.h"
#include "backend/cpu/simd/sampling.h"
#include "base/file.h"
#include "base/watch.h"
#include "ir/evaluate.h"
#include "plan/flops.h"

namespace rabbet::cpu {
namespace {

constexpr int64_t kBatch = 1024;  // Of indices that are checked at once.
// A run can be cancelled between stretches of a line that read so many elements.
constexpr int64_t kMostReads = 1 << 25;

// The axes after `axis` must be dense; if that is just the last one, the others may lie anyhow.
Layout layout_around(const Graph& graph, const Stage& stage, ValueId value, int64_t axis) {
  const bool rows = axis + 2 >= std::ssize(graph.shape(stage.anchor.inputs[0]));
  return Sink::layout(stage, value, rows ? Layout::rows : Layout::dense);
}

// The result is lines of `extent` rows of `inner` elements. A line draws on one line of the
// operand.
class SampleKernel : public Kernel {
 protected:
  SampleKernel(const Site& site, Operand x, int64_t axis, int64_t extent)
      : x_(std::move(x)),
        axis_(axis),
        size_(static_cast<int64_t>(size_of(x_.dtype))),
        extent_(extent),
        inner_(Around(x_.shape, axis).inner),
        sink_(site) {
    const Type& y = site.graph.type(site.stage.anchor.outputs[0]);
    rows_ = y.size() / inner_;
    tasks = site.split(static_cast<double>(y.bytes()) * 1e-10 + static_cast<double>(rows_) * 1e-9,
                       rows_);
    scratch_bytes = sink_.scratch_bytes();
    flushes_denormals = false;
  }

  // Visits the task's share of each line: (line, first row, number of rows).
  template <class Visit>
  void for_each_line(int64_t task, Visit visit) const {
    const int64_t end = cut(rows_, tasks, task + 1);
    const int64_t most_rows = kMostReads / (inner_ * reads_) + 1;
    Pace pace;
    for (int64_t row = cut(rows_, tasks, task); row < end;) {
      const int64_t first = row % extent_;
      const int64_t n = std::min({end - row, extent_ - first, most_rows});
      visit(row / extent_, first, n);
      pace(n * inner_ * reads_);
      row += n;
    }
  }

  // Writes the result's rows from `row` on.
  void write(const Frame& frame, int64_t row, const Picks& picks) const {
    const int64_t width = std::min(inner_, sink_.capacity());
    const int64_t height = sink_.capacity() / width;
    for (int64_t i = 0; i < picks.count; i += height) {
      for (int64_t c = 0; c < inner_; c += width) {
        Picks part = picks;
        part.x += c * size_;
        part.row_bytes = std::min(width, inner_ - c) * size_;
        part.indices += i * picks.taps;
        if (picks.taps > 1) part.weights += i * picks.taps;
        part.count = std::min(height, picks.count - i);
        const int64_t at = (row + i) * inner_ + c;
        sampling().pick(part, sink_.open<std::byte>(frame, at));
        sink_.close(frame, at, part.count * std::min(width, inner_ - c));
      }
    }
  }

  Operand x_;
  int64_t axis_, size_, extent_, inner_, rows_;
  int64_t reads_ = 1;  // For each element of the result.
  Sink sink_;
};

// The bytes of a row, if the operand is a table that is too large to keep lightly; otherwise 0.
int64_t spare_bytes(const Graph& graph, const Stage& stage) {
  constexpr int64_t kLargeTable = 4 << 20, kLongestRow = 64 << 10;
  const ValueId id = stage.anchor.inputs[0];
  if (!graph.constant(id) || graph.type(id).bytes() < kLargeTable) return 0;
  const int64_t row = graph.type(id).bytes() / graph.shape(id)[stage.anchor.as<Gather>()->axis];
  return row <= kLongestRow ? row : 0;
}

// Reading a row from a file takes as long as about 100,000 operations.
bool dwarfs_reading(const Plan& plan, int64_t rows) {
  double flops = 0;
  for (const Step& step : plan.steps) {
    for (const Stage& stage : step.stages)
      flops += static_cast<double>(flops_of(plan.graph, stage.anchor));
  }
  return flops > 5e6 * static_cast<double>(rows);
}

class GatherKernel : public SampleKernel {
 public:
  explicit GatherKernel(const Site& site) : GatherKernel(site, table_of(site)) {}

  void run(const Frame& frame, int64_t task) const override {
    auto* checked = reinterpret_cast<int32_t*>(frame.scratch + sink_.scratch_bytes());
    std::pair<int64_t, int64_t> held;  // The indices in `checked`: lines often share them.
    for_each_line(task, [&](int64_t line, int64_t first, int64_t rows) {
      const std::byte* x = x_.data(frame);
      for (int64_t axis = axis_ - 1, rest = line; axis >= 0; rest /= x_.shape[axis--]) {
        x += rest % x_.shape[axis] * x_.strides[axis] * size_;
      }
      for (int64_t i = first; i < first + rows; i += kBatch) {
        const int64_t n = std::min(kBatch, first + rows - i);
        if (std::exchange(held, {i, n}) != std::pair(i, n)) {
          if (indices_.dtype == DType::i32) check(indices_.data<int32_t>(frame) + i, n, checked);
          if (indices_.dtype == DType::i64) check(indices_.data<int64_t>(frame) + i, n, checked);
        }
        const int64_t pitch = x_.strides[axis_] * size_;
        const Picks picks{x, pitch, 0, checked, nullptr, n, 1};
        file_ != nullptr ? write_from_file(frame, line * extent_ + i, picks)
                         : write(frame, line * extent_ + i, picks);
      }
    });
  }

 private:
  GatherKernel(const Site& site, const Table& table)
      : SampleKernel(site, table.operand, site.stage.anchor.as<Gather>()->axis,
                     site.graph.type(site.stage.anchor.inputs[1]).size()),
        file_(table.file),
        indices_(site.operand(site.stage.anchor.inputs[1])) {
    scratch_bytes += std::min(extent_, kBatch) * 4;
    const int64_t spare = spare_bytes(site.graph, site.stage);
    if (file_ != nullptr && spare > 0 && dwarfs_reading(site.plan, rows_))
      spare_at_ = std::exchange(scratch_bytes, scratch_bytes + spare);
  }

  // Rows that are fetched stay, so a process would grow with the rows that it has seen.
  void write_from_file(const Frame& frame, int64_t row, const Picks& picks) const {
    static constexpr int32_t kFirst = 0;
    for (int64_t i = 0; i < picks.count; ++i) {
      const File::Range range(picks.x + picks.indices[i] * picks.pitch, inner_ * size_);
      if (spare_at_) {
        const std::byte* found = file_->glance(range, frame.scratch + *spare_at_);
        write(frame, row + i, {found, 0, 0, &kFirst, nullptr, 1, 1});
      } else {
        file_->fetch(range);
      }
    }
    if (!spare_at_) write(frame, row, picks);
  }

  static Table table_of(const Site& site) {
    const ValueId id = site.stage.anchor.inputs[0];
    const Constant& constant = site.graph.constant(id);
    return constant ? site.table(constant, site.stage.anchor.as<Gather>()->axis)
                    : Table{site.operand(id)};
  }

  template <class T>
  void check(const T* indices, int64_t n, int32_t* checked) const {
    const int64_t extent = x_.shape[axis_];
    for (int64_t i = 0; i < n; ++i) {
      const int64_t index = indices[i];
      checked[i] =
          static_cast<int32_t>(index >= 0 && index < extent ? index : checked_index(index, extent));
    }
  }

  const File* file_;
  Operand indices_;
  std::optional<int64_t> spare_at_;  // In the scratch, if rows are read anew each time.
};

// The axes before the last resized one are blended into one line, which is then resampled.
class ResizeKernel : public SampleKernel {
 public:
  explicit ResizeKernel(const Site& site)
      : SampleKernel(site, site.operand(site.stage.anchor.inputs[0]),
                     site.stage.anchor.as<Resize>()->axes.back(),
                     site.graph.shape(site.stage.anchor.inputs.back())[0]),
        tables_(axis_ + 1) {
    const Node& node = site.stage.anchor;
    for (int64_t axis = 0; axis <= axis_; ++axis) tables_[axis].extent = x_.shape[axis];
    for (size_t i = 0; i < node.as<Resize>()->axes.size(); ++i) {
      const Operand indices = site.operand(node.inputs[1 + 2 * i]);
      const int64_t axis = node.as<Resize>()->axes[i];
      tables_[axis] = {indices.shape[0], indices.shape[1], indices,
                       site.operand(node.inputs[2 + 2 * i])};
      if (axis < axis_) terms_ *= tables_[axis].taps;
    }
    reads_ = tables_.back().taps + terms_ * ceil_div(x_.shape[axis_], extent_);
    if (terms_ > 1) scratch_bytes += x_.shape[axis_] * inner_ * size_;
  }

  void run(const Frame& frame, int64_t task) const override {
    const Taps& last = tables_.back();
    auto* blend = reinterpret_cast<float*>(frame.scratch + sink_.scratch_bytes());
    for_each_line(task, [&](int64_t line, int64_t first, int64_t rows) {
      Picks picks{reinterpret_cast<std::byte*>(blend),
                  inner_ * size_,
                  0,
                  last.indices->data<int32_t>(frame) + first * last.taps,
                  last.weights.data<float>(frame) + first * last.taps,
                  rows,
                  last.taps};
      if (terms_ == 1) {
        picks.x = x_.data(frame) + source(frame, line, 0).first * size_;
        picks.pitch = x_.strides[axis_] * size_;
      }
      for (int64_t term = 0; terms_ > 1 && term < terms_; ++term) {
        const auto [offset, weight] = source(frame, line, term);
        sampling().accumulate(blend, x_.data<float>(frame) + offset, weight, term > 0,
                              x_.shape[axis_], inner_, x_.strides[axis_]);
      }
      write(frame, line * extent_ + first, picks);
    });
  }

 private:
  struct Taps {
    int64_t extent = 1, taps = 1;
    std::optional<Operand> indices;  // None for an axis that stays as it is.
    Operand weights;
  };

  // Where one of the operand's lines starts that a line of the result draws on, and its weight.
  std::pair<int64_t, float> source(const Frame& frame, int64_t line, int64_t term) const {
    int64_t offset = 0;
    float weight = 1;
    for (int64_t axis = axis_ - 1; axis >= 0; --axis) {
      const Taps& table = tables_[axis];
      const int64_t at = line % table.extent * table.taps + term % table.taps;
      offset += (table.indices ? table.indices->data<int32_t>(frame)[at] : at) * x_.strides[axis];
      if (table.taps > 1) weight *= table.weights.data<float>(frame)[at];
      line /= table.extent;
      term /= table.taps;
    }
    return {offset, weight};
  }

  std::vector<Taps> tables_;  // One an axis, up to the last resized one.
  int64_t terms_ = 1;
};

bool supports_gather(const Graph& graph, const Stage& stage) {
  const Gather* op = stage.anchor.as<Gather>();
  return op != nullptr && Sink::takes(graph, stage) &&
         graph.shape(stage.anchor.inputs[0])[op->axis] <= INT32_MAX;
}

bool supports_resize(const Graph& graph, const Stage& stage) {
  const Node& node = stage.anchor;
  if (node.as<Resize>() == nullptr || node.inputs.size() == 1) return false;
  const auto copies = [&](ValueId table) { return graph.shape(table)[1] == 1; };
  return Sink::takes(graph, stage) &&
         (graph.dtype(node.inputs[0]) == DType::f32 ||
          std::all_of(node.inputs.begin() + 1, node.inputs.end(), copies));
}

}  // namespace

const Family kGatherFamily{
    supports_gather,
    [](const Graph& graph, const Stage& stage, ValueId value) {
      return layout_around(graph, stage, value, stage.anchor.as<Gather>()->axis);
    },
    make_kernel<GatherKernel>, nullptr,
    [](const Graph& graph, const Stage& stage, int64_t) {
      return Sink::cost(graph, stage, 1, kBatch * 4 + spare_bytes(graph, stage));
    }};

const Family kResizeFamily{supports_resize,
                           [](const Graph& graph, const Stage& stage, ValueId value) {
                             return layout_around(graph, stage, value,
                                                  stage.anchor.as<Resize>()->axes.back());
                           },
                           make_kernel<ResizeKernel>, nullptr,
                           [](const Graph& graph, const Stage& stage, int64_t) {
                             const Type& x = graph.type(stage.anchor.inputs[0]);
                             const Dims& axes = stage.anchor.as<Resize>()->axes;
                             const int64_t line = x.bytes() / Around(x.shape, axes.back()).outer;
                             return Sink::cost(graph, stage, 1, axes.size() > 1 ? line : 0);
                           }};

}  // namespace rabbet::cpu
