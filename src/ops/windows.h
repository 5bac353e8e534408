// Where a sliding window reads: on each axis, output * stride + tap * dilation - before.
#pragma once

#include "ir/primitives.h"

namespace rabbet {

// For each output position and then each tap, the row-major position in `input`; -1 in the padding.
Dims tap_positions(const Window& window, const Dims& input, const Dims& output);

}  // namespace rabbet
