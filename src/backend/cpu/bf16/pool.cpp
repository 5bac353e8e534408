// Pools of maxima from bfloat16 to bfloat16, which round nothing.
#include "backend/cpu/bf16/precision.h"
#include "backend/cpu/families.h"
#include "backend/cpu/parts/convolution.h"
#include "backend/cpu/simd/bf16_pool.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// An estimate, for each element of each line under a window.
constexpr double kBf16PoolSeconds = 4e-11;

double bf16_pool_seconds(const Convolution& c) {
  return static_cast<double>(count(c.output) * c.window.size[0] * c.window.strides[1]) *
         kBf16PoolSeconds;
}

class Bf16PoolKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    return !stage.prologue && !stage.epilogue && pools_bf16(graph, stage.anchor);
  }

  static Layout layout(const Graph&, const Stage&, ValueId) { return Layout::rows; }

  static constexpr auto row_use = window_rows;

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    return {bf16_pool_seconds(convolution_of(graph, stage))};
  }

  explicit Bf16PoolKernel(const Site& site)
      : c_(convolution_of(site.graph, site.stage)),
        source_(site.operand(site.stage.anchor.inputs[0])),
        result_(site.operand(site.stage.anchor.outputs[0])) {
    tasks = site.split(bf16_pool_seconds(c_), c_.output[0] * c_.output[1]);
  }

  void run(const Worker& worker, int64_t task) const override {
    const int64_t height = c_.output[1], lines = c_.output[0] * height;
    for (int64_t i = cut(lines, tasks, task); i < cut(lines, tasks, task + 1); ++i) {
      check_watch();
      run_rows(worker, i / height, i % height, i % height + 1);
    }
  }

  void run_rows(const Worker& worker, int64_t image, int64_t first, int64_t end) const override {
    const Window& w = c_.window;
    const uint16_t* lines[kBf16PoolReach];
    for (int64_t y = first; y < end; ++y) {
      int64_t found = 0;
      for (int64_t i = 0; i < w.size[0]; ++i) {
        const int64_t line = y * w.strides[0] - w.before[0] + i;
        if (line >= 0 && line < c_.input[1])
          lines[found++] = source_.row<uint16_t>(worker, image, line);
      }
      bf16_pools().max({lines, found, c_.input[2], source_.strides[2], c_.columns(), w.size[1],
                        w.strides[1], w.before[1], result_.row<uint16_t>(worker, image, y),
                        c_.output[2], result_.strides[2]});
    }
  }

 private:
  Convolution c_;
  Operand source_, result_;
};

}  // namespace

bool pools_bf16(const Graph& graph, const Node& node) {
  const auto* pool = node.as<Pool>();
  return pool != nullptr && pool->kind == Pool::Kind::max && graph.size(node.inputs[0]) > 0 &&
         pool->window.dilations == Dims{1, 1} && pool->window.size[0] <= kBf16PoolReach &&
         pool->window.size[1] <= kBf16PoolReach;
}

const Family kBf16PoolFamily = Family::of<Bf16PoolKernel>();

}  // namespace rabbet::cpu
