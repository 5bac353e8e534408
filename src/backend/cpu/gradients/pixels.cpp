#include "backend/cpu/gradients/pixels.h"

namespace rabbet::cpu {

PixelAxes::PixelAxes(const Window& window, const Shape& input, const Shape& output) : array{} {
  size_t next = kPixelAxes;
  for (int64_t a = std::ssize(input) - 2; a >= 0; --a) {
    PixelAxis axis{.input = input[a], .output = output[a], .source = a};
    if (a > 0) {
      axis.size = window.size[a - 1];
      axis.stride = window.strides[a - 1];
      axis.dilation = window.dilations[a - 1];
      axis.before = window.before[a - 1];
    }
    if (axis.input > 1 || !axis.is_pointwise()) (*this)[--next] = axis;
  }
}

Pixel PixelAxes::all(int64_t PixelAxis::* field) const {
  Pixel values;
  for (size_t a = 0; a < kPixelAxes; ++a) values[a] = (*this)[a].*field;
  return values;
}

Pixel PixelAxes::strides_of(const Operand& operand) const {
  Pixel strides = all(&PixelAxis::source);
  for (int64_t& stride : strides) stride = operand.strides[stride];
  return strides;
}

void list_offsets(const Pixel& extents, const Pixel& steps, int32_t* offsets) {
  offsets[0] = 0;
  int64_t inner = 1;
  for (size_t a = kPixelAxes; a-- > 0; inner *= extents[a]) {
    for (int64_t i = inner; i < inner * extents[a]; ++i)
      offsets[i] = static_cast<int32_t>(offsets[i - inner] + steps[a]);
  }
}

Boxes::Boxes(const Pixel& extents, int64_t most) : extents(extents) {
  for (size_t a = kPixelAxes; a-- > 0;) {
    size[a] = ceil_div(extents[a], ceil_div(extents[a], std::max<int64_t>(most, 1)));
    most /= extents[a];
    count *= ceil_div(extents[a], size[a]);
    pixels *= size[a];
  }
}

Boxes::Box Boxes::operator[](int64_t index) const {
  Box box{.first = 0, .pixels = 1};
  int64_t inner = 1;
  for (size_t a = kPixelAxes; a-- > 0; inner *= extents[a]) {
    const int64_t along = ceil_div(extents[a], size[a]);
    box.start[a] = index % along * size[a];
    box.size[a] = std::min(size[a], extents[a] - box.start[a]);
    box.first += box.start[a] * inner;
    box.pixels *= box.size[a];
    index /= along;
  }
  return box;
}

}  // namespace rabbet::cpu
