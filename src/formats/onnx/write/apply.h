#pragma once

#include "formats/onnx/write/listing.h"
#include "formats/onnx/write/protos.h"

namespace rabbet::onnx {

// Puts the edition's steps in place of the listed nodes. Gives the opset that the new nodes need;
// the others are still those of the model's own.
int64_t apply_edition(ModelProto& model, const ListingIndex& index, const Edition& edition);

}  // namespace rabbet::onnx
