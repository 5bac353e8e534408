// Gather, also from a table that stays in its file.
#include <algorithm>
#include <utility>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/index_reader.h"
#include "backend/cpu/parts/row_picker.h"
#include "base/file.h"
#include "plan/flops.h"

namespace rabbet::cpu {
namespace {

// Lines of fewer elements cost more to find than to copy.
constexpr int64_t kShortLine = 32;

// A table of so many bytes is too large to keep lightly, and a row up to so long fits the scratch.
constexpr int64_t kLargeTable = 4 << 20, kLongestTableRow = 64 << 10;
// Reading a row from a file takes as long as about 100,000 operations: a fiftieth of these.
constexpr double kDwarfingFlops = 5e6;

// The bytes of a row, if the operand is a large table; otherwise 0.
int64_t spare_bytes(const Graph& graph, const Stage& stage) {
  const ValueId id = stage.anchor.inputs[0];
  if (!graph.constant(id) || graph.type(id).bytes() < kLargeTable) return 0;
  const int64_t row = graph.type(id).bytes() / graph.shape(id)[stage.anchor.as<Gather>()->axis];
  return row <= kLongestTableRow ? row : 0;
}

// True if a table's rows are read anew each time, since the rest of the run dwarfs that.
bool glances_at_rows(const Site& site) {
  if (spare_bytes(site.graph, site.stage) == 0) return false;
  const int64_t rows = site.graph.type(site.stage.anchor.inputs[1]).size();
  double flops = 0;
  for (const Step& step : site.plan.steps) {
    for (const Stage& stage : step.stages)
      flops += static_cast<double>(flops_of(site.graph, stage.anchor));
    if (flops > kDwarfingFlops * static_cast<double>(rows)) return true;
  }
  return false;
}

class GatherKernel : public RowPicker {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const Gather* op = stage.anchor.as<Gather>();
    return op != nullptr && Sink::takes(graph, stage) &&
           graph.dim(stage.anchor.inputs[0], op->axis) <= INT32_MAX;
  }

  static Layout layout(const Graph& graph, const Stage& stage, ValueId value) {
    return layout_around(graph, stage, value, stage.anchor.as<Gather>()->axis);
  }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    return Sink::cost(graph, stage, 1, kIndexBatch * 4 + spare_bytes(graph, stage));
  }

  explicit GatherKernel(const Site& site)
      : RowPicker(site.stage.anchor.as<Gather>()->axis), glances_(glances_at_rows(site)) {
    if (const Constant& constant = site.graph.constant(site.stage.anchor.inputs[0])) {
      const LookupTable table = site.table(constant, axis_, glances_);
      x_ = table.operand;
      file_ = table.file;
    }
    refit(site);
  }

  bool refit(const Site& site) final {
    if (glances_at_rows(site) != glances_) return false;
    const ValueId x = site.stage.anchor.inputs[0];
    const Operand indices = site.operand(site.stage.anchor.inputs[1]);
    fit(site, site.graph.constant(x) ? x_ : site.operand(x), count(indices.shape));
    indices_ = IndexReader(indices, x_.shape[axis_]);
    const Shape lines(x_.shape.begin(), x_.shape.begin() + axis_ + 1);
    std::optional<Dims> joined;
    if (file_ == nullptr && rows_ > extent_ && extent_ * inner_ < kShortLine &&
        count(lines) <= INT32_MAX) {
      const Dims strides(x_.strides.begin(), x_.strides.begin() + axis_ + 1);
      joined = reshaped_strides(lines, strides, {count(lines)});
    }
    joins_lines_ = joined.has_value();
    joined_pitch_ = joined ? joined->front() * size_ : 0;
    scratch_bytes += std::min(joins_lines_ ? rows_ : extent_, kIndexBatch) * 4;
    spare_at_.reset();
    if (file_ != nullptr && glances_)
      spare_at_ = std::exchange(scratch_bytes, scratch_bytes + spare_bytes(site.graph, site.stage));
    return true;
  }

  void run(const Worker& worker, int64_t task) const override {
    auto* checked = reinterpret_cast<int32_t*>(worker.scratch + sink_.scratch_bytes());
    if (joins_lines_) return run_joined(worker, task, checked);
    std::pair<int64_t, int64_t> held;  // The indices in `checked`: lines often share them.
    for_each_line(task, [&](int64_t line, int64_t first, int64_t rows) {
      const std::byte* x = x_.data(worker);
      for (int64_t axis = axis_ - 1, rest = line; axis >= 0; rest /= x_.shape[axis--]) {
        x += rest % x_.shape[axis] * x_.strides[axis] * size_;
      }
      for (int64_t i = first; i < first + rows; i += kIndexBatch) {
        const int64_t n = std::min(kIndexBatch, first + rows - i);
        if (std::exchange(held, {i, n}) != std::pair(i, n)) indices_.read(worker, i, n, checked);
        const int64_t pitch = x_.strides[axis_] * size_;
        const Picks picks{x, pitch, 0, checked, nullptr, n, 1};
        if (file_ != nullptr) {
          write_from_file(worker, line * extent_ + i, picks);
        } else {
          write(worker, line * extent_ + i, picks);
        }
      }
    });
  }

 private:
  // Takes all the lines as one, since each starts where the last one ends.
  void run_joined(const Worker& worker, int64_t task, int32_t* picked) const {
    int32_t checked[kShortLine];
    indices_.read(worker, 0, extent_, checked);
    const int64_t end = cut(rows_, tasks, task + 1);
    const int64_t extent = extent_, length = x_.shape[axis_];
    for (int64_t row = cut(rows_, tasks, task); row < end; row += kIndexBatch) {
      const int64_t n = std::min(kIndexBatch, end - row);
      for (int64_t i = 0; i < std::min(extent, n); ++i) {
        int64_t at = (row + i) / extent * length + checked[(row + i) % extent];
        for (int64_t j = i; j < n; j += extent, at += length) picked[j] = static_cast<int32_t>(at);
      }
      write(worker, row, {x_.data(worker), joined_pitch_, 0, picked, nullptr, n, 1});
    }
  }

  // Rows that are fetched stay, so a process would grow with the rows that it has seen.
  void write_from_file(const Worker& worker, int64_t row, const Picks& picks) const {
    static constexpr int32_t kFirst = 0;
    for (int64_t i = 0; i < picks.count; ++i) {
      const File::Range range(picks.x + picks.indices[i] * picks.pitch, inner_ * size_);
      if (spare_at_) {
        const std::byte* found = file_->glance(range, worker.scratch + *spare_at_);
        write(worker, row + i, {found, 0, 0, &kFirst, nullptr, 1, 1});
      } else {
        file_->fetch(range);
      }
    }
    if (!spare_at_) write(worker, row, picks);
  }

  bool glances_;
  const File* file_ = nullptr;
  IndexReader indices_;
  bool joins_lines_ = false;
  int64_t joined_pitch_ = 0;
  std::optional<int64_t> spare_at_;  // In the scratch, if rows are read anew each time.
};

}  // namespace

const Family kGatherFamily = Family::of<GatherKernel>();

}  // namespace rabbet::cpu
