// Constant tensors of strings.
#pragma once

#include "formats/tflite/model.h"

namespace rabbet::tflite {

// `data` holds a count n, then n + 1 offsets from its start, all int32, and then the characters.
// They are added to the model's strings.
Constant read_strings(const ModelDef& model, const Type& type, Bytes data);

}  // namespace rabbet::tflite
