// Layer and RMS normalization.
#include "backend/cpu/families.h"
#include "backend/cpu/parts/normalizer.h"

namespace rabbet::cpu {
namespace {

class NormKernel : public Normalizer {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    return stage.anchor.as<Norm>() && supports_along(graph, stage, op(stage).axes);
  }

  static Layout layout(const Graph& graph, const Stage& stage, ValueId value) {
    return layout_along(graph, stage, value, op(stage).axes);
  }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    return cost_along(graph, stage, op(stage).axes);
  }

  explicit NormKernel(const Site& site)
      : Normalizer(site, op(site.stage).axes, op(site.stage).center ? Normal::layer : Normal::rms,
                   static_cast<float>(op(site.stage).epsilon)) {}

 private:
  static const Norm& op(const Stage& stage) { return *stage.anchor.as<Norm>(); }
};

}  // namespace

const Family kNormFamily = Family::of<NormKernel>();

}  // namespace rabbet::cpu
