// Cuts a main graph before each operator but the first whose result's shape depends on the data.
#pragma once

#include "formats/onnx/model.h"

namespace rabbet::onnx {

// None if there is nowhere to cut. `operands` has the position of each of the body's inputs among
// those of the function.
Stretches cut_into_stretches(const std::shared_ptr<const Body>& body, const Dims& operands);

}  // namespace rabbet::onnx
