#include "backend/cpu/families.h"

#include "backend/cpu/bf16/precision.h"

namespace rabbet::cpu {
namespace {

// The more particular come first.
const Family* const kFamilies[] = {
    &kMapFamily,           &kPlaneConvFamily,     &kPlanePoolFamily,      &kPlaneResizeFamily,
    &kDepthwiseFamily,     &kWinogradFamily,      &kTapsFamily,           &kOddProductFamily,
    &kProductFamily,       &kDirectProductFamily, &kConvTransposeFamily,  &kByteWinogradFamily,
    &kByteProductFamily,   &kBytePoolFamily,      &kAttentionFamily,      &kSoftmaxFamily,
    &kNormFamily,          &kReduceFamily,        &kGatherFamily,         &kGatherElementsFamily,
    &kResizeFamily,        &kPrefixFamily,        &kTopKFamily,           &kScatterFamily,
    &kRecurrentFamily,     &kBlockProductFamily,  &kCacheAttentionFamily, &kTreesFamily,
    &kBlockGradientFamily,
};

std::span<const Family* const> candidates(const Graph& graph, const Stage& stage) {
  static const Family* const kOfBf16[] = {&kBf16ProductFamily, &kConvTransposeFamily,
                                          &kBf16PoolFamily};
  static const Family* const kOfGradients[] = {&kFilterGradientFamily, &kPoolGradientFamily,
                                               &kAttentionGradientFamily};
  const Node& node = stage.anchor;
  if (node.as<FilterGradient>() || node.as<PoolGradient>() || node.as<AttentionGradient>())
    return kOfGradients;
  if (is_bf16_product(graph, node) ||
      (node.as<Pool>() && graph.dtype(node.inputs[0]) == DType::bf16))
    return kOfBf16;
  return kFamilies;
}

}  // namespace

const Family* general_family_of(const Graph& graph, const Stage& stage) {
  for (const Family* family : candidates(graph, stage)) {
    if (family != &kWinogradFamily && family != &kTapsFamily && family != &kOddProductFamily &&
        family != &kByteWinogradFamily && family->supports(graph, stage))
      return family;
  }
  return nullptr;
}

const Family* family_of(const Graph& graph, const Stage& stage) {
  for (const Family* family : candidates(graph, stage)) {
    if (family->supports(graph, stage)) return family;
  }
  return nullptr;
}

}  // namespace rabbet::cpu
