// The order in which a body's nodes run.
#pragma once

#include "formats/onnx/model.h"

namespace rabbet::onnx {

// Puts each node after those that it reads, moving none without need, and fills in `last_read`.
void put_in_order(Body& body);

}  // namespace rabbet::onnx
