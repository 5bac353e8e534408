// Tensors: their types, quantization and data.
#pragma once

#include "formats/tflite/model.h"

namespace rabbet::tflite {

// The tensors of a subgraph. `buffers` holds the bytes of each of the model's buffers.
std::vector<TensorDef> parse_tensors(const ModelDef& model, std::span<const FlatTable> tables,
                                     std::span<const Bytes> buffers);

// The schema's number for a type of numbers. DType::i4 is packed.
int8_t type_code(DType dtype);

}  // namespace rabbet::tflite
