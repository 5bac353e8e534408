#include "backend/cpu/families.h"

namespace rabbet::cpu {
namespace {

// The more particular come first.
const Family* const kFamilies[] = {
    &kMapFamily,         &kPlaneConvFamily,     &kPlanePoolFamily,      &kPlaneResizeFamily,
    &kDepthwiseFamily,   &kWinogradFamily,      &kTapsFamily,           &kOddProductFamily,
    &kProductFamily,     &kDirectProductFamily, &kConvTransposeFamily,  &kByteWinogradFamily,
    &kByteProductFamily, &kBytePoolFamily,      &kAttentionFamily,      &kSoftmaxFamily,
    &kNormFamily,        &kReduceFamily,        &kGatherFamily,         &kGatherElementsFamily,
    &kResizeFamily,      &kPrefixFamily,        &kTopKFamily,           &kScatterFamily,
    &kRecurrentFamily,   &kBlockProductFamily,  &kCacheAttentionFamily,
};

}  // namespace

const Family* general_family_of(const Graph& graph, const Stage& stage) {
  for (const Family* family : kFamilies) {
    if (family != &kWinogradFamily && family != &kTapsFamily && family != &kOddProductFamily &&
        family != &kByteWinogradFamily && family->supports(graph, stage))
      return family;
  }
  return nullptr;
}

const Family* family_of(const Graph& graph, const Stage& stage) {
  for (const Family* family : kFamilies) {
    if (family->supports(graph, stage)) return family;
  }
  return nullptr;
}

}  // namespace rabbet::cpu
