// Resize, for the operators that are built around it.
#pragma once

#include "formats/onnx/call.h"

namespace rabbet::onnx {

// By the whole numbers in the attribute `scales`, with asymmetric coordinates by default.
Value enlarged(const Call& call, Value x);

}  // namespace rabbet::onnx
