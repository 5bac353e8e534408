// What Slice shares with loops.
#pragma once

#include "formats/onnx/call.h"
#include "ops/ranges.h"

namespace rabbet::onnx {

// What a Slice takes, if its bounds are data; otherwise nothing.
std::optional<std::vector<AxisRange>> ranges_by_data(const Call& call);

}  // namespace rabbet::onnx
