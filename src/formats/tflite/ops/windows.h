// The sliding windows of convolutions and pools.
#pragma once

#include "formats/tflite/call.h"

namespace rabbet::tflite {

// Without its padding. Empty `dilations` are all 1.
Window make_window(Dims size, Dims strides, Dims dilations = {});
// With the padding that it needs on the channels-last shape `input`.
Window padded(Window window, const Shape& input, bool same);
// The option "padding": SAME or VALID.
bool pads_same(const Call& call);

// MediaPipe's custom options are a C struct of 32-bit numbers. The first is the padding.
struct StructOptions {
  StructOptions(const Call& call, size_t count);
  bool same;
  Dims fields;  // Those after the padding.
};

}  // namespace rabbet::tflite
