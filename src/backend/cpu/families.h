#pragma once

#include "backend/cpu/kernel.h"

namespace rabbet::cpu {

extern const Family kMapFamily;
extern const Family kDepthwiseFamily;
extern const Family kProductFamily;

struct Convolution;
std::unique_ptr<Kernel> make_depthwise(const Site& site, const Convolution& geometry);

}  // namespace rabbet::cpu
