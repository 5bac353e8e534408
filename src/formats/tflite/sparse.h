// Sparse weights.
#pragma once

#include "formats/tflite/flat_table.h"

namespace rabbet::tflite {

// A tensor stored in TFLite's sparse form, with its zeros put back.
Tensor densify(const Type& type, const FlatTable& sparsity, const Tensor& values);

}  // namespace rabbet::tflite
