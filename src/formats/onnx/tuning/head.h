// A new last layer.
#pragma once

#include "formats/onnx/model.h"
#include "formats/onnx/write/protos.h"
#include "formats/tuning.h"

namespace rabbet::onnx {

// As `Tuning::with_classes`. Gives the names of the new weights.
std::vector<std::string> replace_head(ModelProto& model, const Body& main, int64_t classes,
                                      const Tuning::Initializer& fresh);

}  // namespace rabbet::onnx
