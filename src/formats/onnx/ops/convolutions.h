// Conv, for the operators that are built around it.
#pragma once

#include "formats/onnx/call.h"

namespace rabbet::onnx {

// Takes and gives the file's layout. `bias` may be absent.
Value convolve(const Call& call, Value x, Value w, Value bias);
// As the attributes activation and activation_params have it.
Value fused_activation(const Call& call, Value y);

}  // namespace rabbet::onnx
