#pragma once

#include "formats/onnx/write/listing.h"
#include "formats/onnx/write/protos.h"

namespace rabbet::onnx {

// If the standard domain is older than `opset`, lifts it to 13 or to 21, and rewrites each node of
// the source that would change its meaning. Refuses one that cannot be rewritten.
void raise_opset(ModelProto& model, int64_t opset, const ListingIndex& index);

}  // namespace rabbet::onnx
