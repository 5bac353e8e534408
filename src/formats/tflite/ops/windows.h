// The sliding windows of convolutions and pools.
#pragma once

#include "formats/tflite/call.h"

namespace rabbet::tflite {

// Without its padding. Empty `dilations` are all 1.
Window make_window(Dims size, Dims strides, Dims dilations = {});
// With the padding that it needs on the channels-last shape `input`.
Window padded(Window window, const Extents& input, bool same);
bool pads_same(Padding padding);

// MediaPipe's custom options are C structs of 32-bit numbers. Their padding has codes of its own.
enum class MediaPipePadding : int32_t { same = 1, valid = 2 };
bool pads_same(MediaPipePadding padding);

template <class Struct>
Struct mediapipe_options(const Call& call) {
  const Bytes bytes = call.node.custom_options;
  if (bytes.size() < sizeof(Struct)) {
    fail("its options must have {} bytes, but have {}", sizeof(Struct), bytes.size());
  }
  Struct options;
  std::memcpy(&options, bytes.data(), sizeof options);
  return options;
}

}  // namespace rabbet::tflite
