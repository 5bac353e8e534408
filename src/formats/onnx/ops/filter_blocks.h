// What the filters of blocked convolutions show of their block. `channel_blocks.cpp` has the
// layout.
#pragma once

#include "formats/onnx/model.h"

namespace rabbet::onnx {

// True if the body's filters clearly lie in another block than this one, which is 8 or 16.
bool has_other_block(const Body& body, int64_t block);

}  // namespace rabbet::onnx
