// Quantizes a decoder's float matrices as it is loaded.
#pragma once

#include "formats/decoder/decoder.h"

namespace rabbet::decoder {

// `weights` is "int4" for Q4_0, or "int8" for Q8_0, which the embedding and the head get in either
// case. A matrix stays as it is if it is in blocks already, or its rows are not whole blocks.
void round_matrices(Decoder& model, std::string_view weights);

// The elements of a float tensor, as float32.
void widen(const Tensor& stored, float* to);

}  // namespace rabbet::decoder
