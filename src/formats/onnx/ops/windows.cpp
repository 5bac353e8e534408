// The geometry that convolutions and pools share.
#include "formats/onnx/ops/windows.h"

#include "formats/onnx/operators.h"
#include "ops/checks.h"

namespace rabbet::onnx {
namespace {

// Keeps sums and products of a window's numbers from overflowing.
Dims bounded(Dims numbers, std::string_view name) {
  constexpr int64_t kMost = int64_t{1} << 30;
  for (const int64_t number : numbers) {
    if (number < -kMost || number > kMost)
      fail("'{}' must be within {}, but has {}", name, kMost, number);
  }
  return numbers;
}

Dims one_an_axis(const Call& call, std::string_view name, size_t axes) {
  Dims numbers = call.integers(name);
  if (numbers.empty()) numbers.assign(axes, 1);
  expect_size(numbers.size(), axes, name);
  for (const int64_t number : numbers) positive(number, name);
  return bounded(numbers, name);
}

}  // namespace

Window window_of(const Call& call, const Extents& input, Dims size) {
  const size_t axes = input.size();
  const Dims& stated = call.integers("kernel_shape");
  if (size.empty()) size = stated;
  if (!stated.empty() && stated != size) {
    fail("'kernel_shape' is {}, but the weights have {}", text(stated), text(size));
  }
  expect_size(size.size(), axes, "kernel_shape");
  Window window{size, one_an_axis(call, "strides", axes), one_an_axis(call, "dilations", axes),
                Dims(axes), Dims(axes)};
  for (const int64_t extent : bounded(size, "kernel_shape")) positive(extent, "kernel_shape");

  const std::string_view mode =
      call.string("auto_pad").empty()
          ? "NOTSET"
          : call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  if (mode.starts_with("SAME")) return padded_same(std::move(window), input, mode == "SAME_LOWER");
  if (const Dims& pads = call.integers("pads"); mode == "NOTSET" && !pads.empty()) {
    expect_size(bounded(pads, "pads").size(), 2 * axes, "pads");
    window.before.assign(pads.begin(), pads.begin() + axes);
    window.after.assign(pads.begin() + axes, pads.end());
  }
  return window;
}

Extents spatial_extents(Value x) {
  expect_min_rank(x, 3, "the operand");
  return {x.shape().begin() + 2, x.shape().end()};
}

}  // namespace rabbet::onnx
