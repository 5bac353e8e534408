// What slices and concatenations share with splices.
#pragma once

#include "formats/tflite/call.h"
#include "ops/ranges.h"

namespace rabbet::tflite {

// A SLICE or STRIDED_SLICE that has not yet asked for the extents which depend on data.
struct PendingSlice {
  Value x;
  std::vector<AxisRange> ranges;

  Value taken() const { return slice_ranges(x, ranges); }
};
bool is_slice(const NodeDef& node);
PendingSlice pending_slice(const Call& call);

bool needs_requantizing(const TensorDef& from, const TensorDef& to);
// Operand i, in the result's quantization.
Value requantized_part(const Call& call, size_t i);

}  // namespace rabbet::tflite
