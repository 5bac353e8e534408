// The pixels on both sides of a window, and how they are cut into boxes.
#pragma once

#include <array>

#include "backend/cpu/kernel.h"

namespace rabbet::cpu {

// The batch and three spatial axes.
constexpr size_t kPixelAxes = 4;
using Pixel = std::array<int64_t, kPixelAxes>;

// Output p reads the input at p * stride + tap * dilation - before.
struct PixelAxis {
  int64_t input = 1, output = 1, size = 1, stride = 1, dilation = 1, before = 0;
  int64_t source = 0;  // Which of the operands' axes it is.

  int64_t reach() const { return (size - 1) * dilation + 1; }
  bool is_pointwise() const { return size == 1 && stride == 1 && before == 0 && input == output; }
  bool operator==(const PixelAxis&) const = default;
};

// Those of one pixel come first, so that the last is as long as can be.
struct PixelAxes : std::array<PixelAxis, kPixelAxes> {
  PixelAxes(const Window& window, const Shape& input, const Shape& output);

  Pixel all(int64_t PixelAxis::* field) const;
  Pixel strides_of(const Operand& operand) const;
};

// The i in [0, count) for which start + i * step lies in [0, extent), as [first, end).
inline std::pair<int64_t, int64_t> steps_inside(int64_t start, int64_t step, int64_t count,
                                                int64_t extent) {
  const auto reaching = [&](int64_t place) {
    return place <= start ? 0 : std::min(count, ceil_div(place - start, step));
  };
  return {reaching(0), reaching(extent)};
}

// Lists the sums of index * steps, over all indices below `extents` in row-major order.
void list_offsets(const Pixel& extents, const Pixel& steps, int32_t* offsets);

// Nearly equal boxes of at most so many pixels. Each is a range of the pixels in row-major order.
struct Boxes {
  struct Box {
    Pixel start, size;
    int64_t first, pixels;
  };
  Boxes(const Pixel& extents, int64_t most);
  Box operator[](int64_t index) const;

  Pixel extents, size;
  int64_t count = 1, pixels = 1;  // The second is of the largest.
};

}  // namespace rabbet::cpu
