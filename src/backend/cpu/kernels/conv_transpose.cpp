// Float ConvTranspose, as one ordinary convolution for each phase of its stride.
#include <algorithm>

#include "backend/cpu/bf16/product.h"
#include "backend/cpu/families.h"
#include "backend/cpu/kernels/depthwise.h"
#include "backend/cpu/kernels/product.h"
#include "backend/cpu/parts/epilogue.h"
#include "ir/narrow.h"

namespace rabbet::cpu {
namespace {

// A task of each phase makes one of ours, since they read the same pixels.
class ConvTransposeKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const Node& node = stage.anchor;
    // A prologue would be computed again for each phase.
    return node.as<ConvTranspose>() && !stage.prologue && is_float_stage(graph, stage) &&
           graph.rank(node.inputs[0]) <= int64_t{kMostWindowedRank};
  }

  static constexpr auto layout = product_layout;

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    const Constant& filters = graph.constant(stage.anchor.inputs[1]);
    const Shape& input = graph.shape(stage.anchor.inputs[0]);
    return {multiply_seconds(static_cast<double>(count(input, 0, input.size() - 1)) *
                             static_cast<double>(graph.type(stage.anchor.inputs[1]).size())),
            filters ? cache_bytes() / 2 : cache_bytes(), filters ? narrow_bytes(filters) : 0};
  }

  explicit ConvTransposeKernel(const Site& site) {
    for (const Convolution& phase : phases_of(site.graph, site.stage)) {
      const bool slides =
          phase.is_depthwise() && phase.depth() > 0 && phase.columns() > kPictureChannels;
      const bool narrow = phase.filters && phase.filters.type().dtype == DType::bf16;
      const auto make = narrow ? make_bf16_product : slides ? make_depthwise : make_product;
      const Kernel& kernel = *phases_.emplace_back(make(site, phase));
      tasks = std::max(tasks, kernel.tasks);
      scratch_bytes = std::max(scratch_bytes, kernel.scratch_bytes);
    }
  }

  void run(const Worker& worker, int64_t task) const override {
    for (const auto& phase : phases_) {
      if (task < phase->tasks) phase->run(worker, task);
    }
  }

 private:
  std::vector<std::unique_ptr<Kernel>> phases_;
};

}  // namespace

const Family kConvTransposeFamily = Family::of<ConvTransposeKernel>();

}  // namespace rabbet::cpu
