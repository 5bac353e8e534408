// Matrix products, for the operators that are built around them.
#pragma once

#include "formats/onnx/call.h"

namespace rabbet::onnx {

// alpha a b, as the attributes alpha, transA and transB have it.
Value general_product(const Call& call, Value a, Value b);
// Of the bytes in inputs 0 and 1. Their two scales, and their two zero points, start at those
// inputs.
Value scaled_integer_product(const Call& call, size_t scales, size_t zeros);

}  // namespace rabbet::onnx
