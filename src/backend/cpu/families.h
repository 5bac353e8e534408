// The list of kernels. Each has its file in kernels/, in integer/ if it is for bytes, in planes/
// if its vectors lie along the row, or in gradients/.
#pragma once

#include "backend/cpu/kernel.h"

namespace rabbet::cpu {

extern const Family kMapFamily;
extern const Family kPlaneConvFamily;
extern const Family kPlanePoolFamily;
extern const Family kPlaneResizeFamily;
extern const Family kDepthwiseFamily;
extern const Family kWinogradFamily;
extern const Family kTapsFamily;
extern const Family kProductFamily;
extern const Family kOddProductFamily;
extern const Family kDirectProductFamily;
extern const Family kConvTransposeFamily;
extern const Family kByteWinogradFamily;
extern const Family kBf16ProductFamily;
extern const Family kBf16PoolFamily;
extern const Family kByteProductFamily;
extern const Family kBytePoolFamily;
extern const Family kBlockProductFamily;
extern const Family kBlockGradientFamily;
extern const Family kAttentionFamily;
extern const Family kCacheAttentionFamily;
extern const Family kSoftmaxFamily;
extern const Family kNormFamily;
extern const Family kReduceFamily;
extern const Family kGatherFamily;
extern const Family kGatherElementsFamily;
extern const Family kResizeFamily;
extern const Family kPrefixFamily;
extern const Family kTopKFamily;
extern const Family kScatterFamily;
extern const Family kRecurrentFamily;
extern const Family kTreesFamily;
extern const Family kFilterGradientFamily;
extern const Family kPoolGradientFamily;
extern const Family kAttentionGradientFamily;

// The first family that supports the stage, or null.
const Family* family_of(const Graph& graph, const Stage& stage);
// The same for extents that may vary. It passes over those that only take some of a later family's
// sizes, with its layouts.
const Family* general_family_of(const Graph& graph, const Stage& stage);

// Runs any stage on the plain evaluator.
std::unique_ptr<Kernel> make_plain(const Site& site);

}  // namespace rabbet::cpu
