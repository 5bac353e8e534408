// The geometry that convolutions and pools share.
#pragma once

#include "formats/onnx/call.h"

namespace rabbet::onnx {

// The extents of an [N,C,spatial...] tensor after the first two.
Extents spatial_extents(Value x);

// From kernel_shape (if `size` is empty), strides, dilations, pads and auto_pad.
Window window_of(const Call& call, const Extents& input, Dims size = {});

}  // namespace rabbet::onnx
