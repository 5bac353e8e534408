// Gemm's product, for the operators that are built around it.
#pragma once

#include "formats/onnx/call.h"

namespace rabbet::onnx {

// alpha a b, as the attributes alpha, transA and transB have it.
Value general_product(const Call& call, Value a, Value b);

}  // namespace rabbet::onnx
