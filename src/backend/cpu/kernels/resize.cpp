// Resize, by tables of taps.
#include <algorithm>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/resized_lines.h"
#include "backend/cpu/parts/row_picker.h"

namespace rabbet::cpu {
namespace {

// The axes before the last resized one are blended into one line, which is then resampled.
class ResizeKernel : public RowPicker {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const Node& node = stage.anchor;
    if (node.as<Resize>() == nullptr || node.inputs.size() == 1) return false;
    if (stage.prologue) {
      return ResizedLines::decoding_of(graph, *stage.prologue) &&
             node.as<Resize>()->axes.size() > 1 && graph.dim(node.inputs[1], 1) > 1 &&
             supports(graph, {.anchor = node, .epilogue = stage.epilogue});
    }
    const auto copies = [&](ValueId table) { return graph.dim(table, 1) == 1; };
    return Sink::takes(graph, stage) &&
           (graph.dtype(node.inputs[0]) == DType::f32 ||
            std::all_of(node.inputs.begin() + 1, node.inputs.end(), copies));
  }

  static Layout layout(const Graph& graph, const Stage& stage, ValueId value) {
    if (value == ResizedLines::source_of(stage)) value = stage.anchor.inputs[0];
    return layout_around(graph, stage, value, stage.anchor.as<Resize>()->axes.back());
  }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    const Type& x = graph.type(stage.anchor.inputs[0]);
    const Dims& axes = stage.anchor.as<Resize>()->axes;
    const int64_t line = x.bytes() / Around(x.shape, axes.back()).outer;
    return Sink::cost(graph, stage, 1, axes.size() > 1 ? line : 0);
  }

  explicit ResizeKernel(const Site& site)
      : RowPicker(site.stage.anchor.as<Resize>()->axes.back()), lines_(site) {
    Operand x = lines_.source();
    x.dtype = site.graph.dtype(site.stage.anchor.inputs[0]);
    fit(site, x, lines_.last().extent);
    reads_ = lines_.last().taps + lines_.terms() * ceil_div(x_.shape[axis_], extent_);
    if (lines_.terms() > 1) scratch_bytes += x_.shape[axis_] * inner_ * size_;
  }

  void run(const Worker& worker, int64_t task) const override {
    const ResizedLines::Axis& last = lines_.last();
    auto* blend = reinterpret_cast<float*>(worker.scratch + sink_.scratch_bytes());
    for_each_line(task, [&](int64_t line, int64_t first, int64_t rows) {
      Picks picks{reinterpret_cast<std::byte*>(blend),
                  inner_ * size_,
                  0,
                  last.indices->data<int32_t>(worker) + first * last.taps,
                  last.weights.data<float>(worker) + first * last.taps,
                  rows,
                  last.taps};
      if (lines_.terms() > 1) {
        lines_.blend(worker, line, 0, x_.shape[axis_], inner_, blend);
      } else {
        picks.x = lines_.find(worker, line);
        picks.pitch = last.stride * size_;
      }
      write(worker, line * extent_ + first, picks);
    });
  }

 private:
  ResizedLines lines_;
};

}  // namespace

const Family kResizeFamily = Family::of<ResizeKernel>();

}  // namespace rabbet::cpu
