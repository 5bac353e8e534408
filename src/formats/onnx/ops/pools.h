// Pooling, for the operators that are built around it.
#pragma once

#include "formats/onnx/call.h"

namespace rabbet::onnx {

// Takes and gives the file's layout.
Value pooled(const Call& call, Value x, Pool::Kind kind);

}  // namespace rabbet::onnx
