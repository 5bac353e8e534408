// What each operator is to a quantizer.
#pragma once

#include "formats/onnx/write/listing.h"

namespace rabbet::onnx {

bool is_quantized_operator(std::string_view type);
bool is_pure(const SourceNode& node);
std::vector<WeightUse> weight_uses(const SourceNode& node);
// A MatMul, or a Gemm that scales nothing and takes its first operand as it is.
bool is_plain_product(const SourceNode& node);
IntegerForm integer_form_of(const ListingIndex& index, int64_t node);

}  // namespace rabbet::onnx
