#pragma once

#include "formats/onnx/write/protos.h"

namespace rabbet::onnx {

// Drops the nodes, initializers and descriptions of tensors that nothing reads. Lifts the model to
// the IR version from which an initializer need not be an input.
void prune(ModelProto& model);

}  // namespace rabbet::onnx
