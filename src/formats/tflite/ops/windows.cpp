#include "formats/tflite/ops/windows.h"

#include <algorithm>

namespace rabbet::tflite {

Window make_window(Dims size, Dims strides, Dims dilations) {
  dilations.resize(size.size(), 1);
  for (const Dims* list : {&size, &strides, &dilations}) {
    if (std::ranges::min(*list) < 1) {
      fail("the window {}, strides {} and dilations {} must be positive", text(size), text(strides),
           text(dilations));
    }
  }
  const Dims none(size.size());
  return {std::move(size), std::move(strides), std::move(dilations), none, none};
}

Window padded(Window window, const Extents& input, bool same) {
  const size_t axes = window.size.size();
  if (input.size() != axes + 2) fail("expected {} axes, but found {}", axes + 2, text(input));
  return same ? padded_same(std::move(window), input.part(1, axes + 1)) : window;
}

bool pads_same(Padding padding) {
  if (padding != Padding::same && padding != Padding::valid) {
    refuse("the padding {} is not understood", static_cast<int>(padding));
  }
  return padding == Padding::same;
}

bool pads_same(MediaPipePadding padding) {
  if (padding != MediaPipePadding::same && padding != MediaPipePadding::valid) {
    refuse("the padding {} is not understood", static_cast<int>(padding));
  }
  return padding == MediaPipePadding::same;
}

}  // namespace rabbet::tflite
