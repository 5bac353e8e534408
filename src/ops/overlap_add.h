// The reverse of cutting an image into windows. The host adds those that overlap: the primitives
// would need an index for each element.
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

// x[planes,taps,blocks] -> [planes,image...]. Along each axis,
//   y[block * stride + tap * dilation - before] += x[tap, block]
Value overlap_add(Value x, const Window& window, const Dims& blocks, const Dims& image);

}  // namespace rabbet
