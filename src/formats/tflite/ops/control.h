// Branches, loops and calls.
#pragma once

#include "formats/tflite/model.h"

namespace rabbet::tflite {

// The subgraphs that a node runs.
Dims callees(const NodeDef& node);

}  // namespace rabbet::tflite
