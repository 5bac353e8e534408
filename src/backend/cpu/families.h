#pragma once

#include "backend/cpu/kernel.h"

namespace rabbet::cpu {

extern const Family kMapFamily;
extern const Family kDepthwiseFamily;
extern const Family kWinogradFamily;
extern const Family kTapsFamily;
extern const Family kProductFamily;
extern const Family kByteProductFamily;
extern const Family kBytePoolFamily;
extern const Family kAttentionFamily;
extern const Family kNormalizeFamily;
extern const Family kReduceFamily;
extern const Family kGatherFamily;
extern const Family kResizeFamily;
extern const Family kPrefixFamily;
extern const Family kTopKFamily;
extern const Family kScatterFamily;
extern const Family kRecurrentFamily;

// The layout of kProductFamily, for the families that stand in for it.
Layout product_layout(const Graph& graph, const Stage& stage, ValueId value);

struct Convolution;
std::unique_ptr<Kernel> make_depthwise(const Site& site, const Convolution& geometry);

}  // namespace rabbet::cpu
