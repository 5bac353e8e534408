#pragma once

#include "backend/cpu/kernel.h"

namespace rabbet::cpu {

extern const Family kMapFamily;
extern const Family kDepthwiseFamily;
extern const Family kWinogradFamily;
extern const Family kProductFamily;
extern const Family kByteProductFamily;
extern const Family kBytePoolFamily;
extern const Family kAttentionFamily;

struct Convolution;
std::unique_ptr<Kernel> make_depthwise(const Site& site, const Convolution& geometry);

}  // namespace rabbet::cpu
