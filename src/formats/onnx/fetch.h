// Reading from the disk only what the parser needs.
#pragma once

#include "base/file.h"
#include "formats/onnx/wire.h"

namespace rabbet::onnx {

// Fetches all of a ModelProto but the elements of its large tensors, and gives the message.
Bytes fetch_structure(const File& file);

}  // namespace rabbet::onnx
