// The geometry that convolutions and pools share.
#include "base/allowance.h"
#include "base/watch.h"
#include "formats/onnx/ops/shared.h"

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

Window window_of(const Call& call, const Dims& input, Dims size) {
  const size_t axes = input.size();
  const Dims stated = call.integers("kernel_shape");
  if (size.empty()) size = stated;
  if (!stated.empty() && stated != size) {
    fail("'kernel_shape' is {}, but the weights have {}", text(stated), text(size));
  }
  expect_size(size.size(), axes, "kernel_shape");
  Window window{size, one_an_axis(call, "strides", axes), one_an_axis(call, "dilations", axes),
                Dims(axes), Dims(axes)};
  for (const int64_t extent : bounded(size, "kernel_shape")) positive(extent, "kernel_shape");

  const size_t mode =
      call.string("auto_pad").empty()
          ? 0
          : call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  if (mode >= 2) return padded_same(std::move(window), input, mode == 3);
  if (const Dims pads = call.integers("pads"); mode == 0 && !pads.empty()) {
    expect_size(bounded(pads, "pads").size(), 2 * axes, "pads");
    window.before.assign(pads.begin(), pads.begin() + axes);
    window.after.assign(pads.begin() + axes, pads.end());
  }
  return window;
}

Dims tap_positions(const Window& window, const Dims& input, const Dims& output) {
  const size_t axes = input.size();
  const Dims extents = joined(output, window.size);
  spend_table(count(extents), sizeof(int64_t));
  Dims found(count(extents)), index(2 * axes);
  Pace pace;
  for (int64_t& position : found) {
    pace();
    for (size_t i = 0; i < axes && position >= 0; ++i) {
      const int64_t at = checked_mul(index[i], window.strides[i]) +
                         index[axes + i] * window.dilations[i] - window.before[i];
      position = at < 0 || at >= input[i] ? -1 : position * input[i] + at;
    }
    advance(index, extents);
  }
  return found;
}

}  // namespace rabbet::onnx
