// Softmax and its logarithm.
#include "backend/cpu/families.h"
#include "backend/cpu/parts/normalizer.h"

namespace rabbet::cpu {
namespace {

class SoftmaxKernel : public Normalizer {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    return stage.anchor.as<Softmax>() && supports_along(graph, stage, {op(stage).axis});
  }

  static Layout layout(const Graph& graph, const Stage& stage, ValueId value) {
    return layout_along(graph, stage, value, {op(stage).axis});
  }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    return cost_along(graph, stage, {op(stage).axis});
  }

  explicit SoftmaxKernel(const Site& site)
      : Normalizer(site, {op(site.stage).axis},
                   op(site.stage).log ? Normal::log_softmax : Normal::softmax) {}

 private:
  static const Softmax& op(const Stage& stage) { return *stage.anchor.as<Softmax>(); }
};

}  // namespace

const Family kSoftmaxFamily = Family::of<SoftmaxKernel>();

}  // namespace rabbet::cpu
