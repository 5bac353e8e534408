// Tensors: their types, quantization and data.
#pragma once

#include "formats/tflite/model.h"

namespace rabbet::tflite {

// The tensors of a subgraph. `buffers` holds the bytes of each of the model's buffers.
std::vector<TensorDef> parse_tensors(const ModelDef& model, std::span<const FlatTable> tables,
                                     std::span<const Bytes> buffers);

}  // namespace rabbet::tflite
