// Resize, by tables of taps.
#include <algorithm>
#include <utility>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/row_picker.h"

namespace rabbet::cpu {
namespace {

// The axes before the last resized one are blended into one line, which is then resampled.
class ResizeKernel : public RowPicker {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const Node& node = stage.anchor;
    if (node.as<Resize>() == nullptr || node.inputs.size() == 1) return false;
    const auto copies = [&](ValueId table) { return graph.dim(table, 1) == 1; };
    return Sink::takes(graph, stage) &&
           (graph.dtype(node.inputs[0]) == DType::f32 ||
            std::all_of(node.inputs.begin() + 1, node.inputs.end(), copies));
  }

  static Layout layout(const Graph& graph, const Stage& stage, ValueId value) {
    return layout_around(graph, stage, value, stage.anchor.as<Resize>()->axes.back());
  }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    const Type& x = graph.type(stage.anchor.inputs[0]);
    const Dims& axes = stage.anchor.as<Resize>()->axes;
    const int64_t line = x.bytes() / Around(x.shape, axes.back()).outer;
    return Sink::cost(graph, stage, 1, axes.size() > 1 ? line : 0);
  }

  explicit ResizeKernel(const Site& site)
      : RowPicker(site.stage.anchor.as<Resize>()->axes.back()), tables_(axis_ + 1) {
    const Node& node = site.stage.anchor;
    fit(site, site.operand(node.inputs[0]), site.graph.shape(node.inputs.back())[0]);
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

  void run(const Worker& worker, int64_t task) const override {
    const AxisTable& last = tables_.back();
    auto* blend = reinterpret_cast<float*>(worker.scratch + sink_.scratch_bytes());
    for_each_line(task, [&](int64_t line, int64_t first, int64_t rows) {
      Picks picks{reinterpret_cast<std::byte*>(blend),
                  inner_ * size_,
                  0,
                  last.indices->data<int32_t>(worker) + first * last.taps,
                  last.weights.data<float>(worker) + first * last.taps,
                  rows,
                  last.taps};
      if (terms_ == 1) {
        picks.x = x_.data(worker) + source(worker, line, 0).first * size_;
        picks.pitch = x_.strides[axis_] * size_;
      }
      for (int64_t term = 0; terms_ > 1 && term < terms_; ++term) {
        const auto [offset, weight] = source(worker, line, term);
        sampling().accumulate(blend, x_.data<float>(worker) + offset, weight, term > 0,
                              x_.shape[axis_], inner_, x_.strides[axis_]);
      }
      write(worker, line * extent_ + first, picks);
    });
  }

 private:
  struct AxisTable {
    int64_t extent = 1, taps = 1;
    std::optional<Operand> indices;  // None for an axis that stays as it is.
    Operand weights;
  };

  // Where one of the operand's lines starts that a line of the result draws on, and its weight.
  std::pair<int64_t, float> source(const Worker& worker, int64_t line, int64_t term) const {
    int64_t offset = 0;
    float weight = 1;
    for (int64_t axis = axis_ - 1; axis >= 0; --axis) {
      const AxisTable& table = tables_[axis];
      const int64_t at = line % table.extent * table.taps + term % table.taps;
      offset += (table.indices ? table.indices->data<int32_t>(worker)[at] : at) * x_.strides[axis];
      if (table.taps > 1) weight *= table.weights.data<float>(worker)[at];
      line /= table.extent;
      term /= table.taps;
    }
    return {offset, weight};
  }

  std::vector<AxisTable> tables_;  // One an axis, up to the last resized one.
  int64_t terms_ = 1;
};

}  // namespace

const Family kResizeFamily = Family::of<ResizeKernel>();

}  // namespace rabbet::cpu
