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

Window padded(Window window, const Shape& input, bool same) {
  const size_t axes = window.size.size();
  if (input.size() != axes + 2) fail("expected {} axes, but found {}", axes + 2, text(input));
  return same ? padded_same(std::move(window), std::span(input).subspan(1, axes)) : window;
}

bool pads_same(const Call& call) {
  const int padding = call.choice("padding");
  if (padding > 1) refuse("the padding {} is not understood", padding);
  return padding == 0;
}

StructOptions::StructOptions(const Call& call, size_t count) {
  const Bytes bytes = call.node.custom_options;
  std::vector<int32_t> words(count + 1);
  const size_t size = words.size() * sizeof(int32_t);
  if (bytes.size() < size) fail("its options must have {} bytes, but have {}", size, bytes.size());
  std::memcpy(words.data(), bytes.data(), size);
  if (words[0] != 1 && words[0] != 2) refuse("the padding {} is not understood", words[0]);
  same = words[0] == 1;
  fields.assign(words.begin() + 1, words.end());
}

}  // namespace rabbet::tflite
