#include "backend/cpu/made_kernels.h"

#include "backend/cpu/families.h"
#include "backend/cpu/kernels/finite_filters.h"
#include "base/prefetch.h"

namespace rabbet::cpu {

const Kernel& MadeKernel::fit(const Site& site) {
  const Family* const before = family;
  // Only a window's is chosen by cost, and that of a product without weights by size. The
  // draft's guards settle any other.
  const Node& node = site.stage.anchor;
  if (!kernel || node.as<Conv>() || node.as<ConvTranspose>() || node.as<Pool>() ||
      (node.as<MatMul>() && !site.graph.constant(node.inputs[1])))
    family = family_of(site.graph, site.stage);
  if (kernel && family == before && kernel->refit(site)) return *kernel;
  const HeldWeights still_packed = std::move(weights);
  kernel.reset();
  kernel = family != nullptr ? family->make(site) : make_plain(site);
  if (family == &kDepthwiseFamily || family == &kConvTransposeFamily)
    kernel = for_finite_filters(site, std::move(kernel));
  return *kernel;
}

std::unique_ptr<MadeKernels> MadeKernels::take(const Plan& plan) {
  auto spare = plan.spares ? plan.spares->kernels.take() : nullptr;
  std::unique_ptr<MadeKernels> kernels(spare ? static_cast<MadeKernels*>(spare.release())
                                             : new MadeKernels);
  for (const MadeKernel& made : kernels->all) {
    if (made.family != nullptr) prefetch(made.kernel.get(), made.family->kernel_bytes);
  }
  size_t stages = 0;
  for (const Step& step : plan.steps) stages += step.stages.size();
  kernels->all.resize(stages);
  return kernels;
}

}  // namespace rabbet::cpu
