#include "ir/window_gradients.h"

#include <algorithm>

#include "base/allowance.h"

namespace rabbet {
namespace {

// For each pixel of y and each tap, the pixel of x under it, or one past the last: [pixels,taps].
// With `repeats`, padding stands for the window's first pixel, if it has any.
Value pixels_under(const Window& w, Value x, Value y, bool repeats = false) {
  const Shape input = x.shape().part(1, x.rank() - 1), output = y.shape().part(1, y.rank() - 1);
  spend_table(checked_mul(count(output), count(w.size)), sizeof(int64_t));
  Dims pixels, at(output.size()), tap(at);
  do {
    do {
      int64_t pixel = 0;
      bool is_inside = true;
      for (size_t i = 0; i < at.size(); ++i) {
        const int64_t place = at[i] * w.strides[i] + tap[i] * w.dilations[i] - w.before[i];
        is_inside = is_inside && place >= 0 && place < input[i];
        pixel = pixel * input[i] + (is_inside ? place : 0);
      }
      pixels.push_back(is_inside ? pixel : count(input));
    } while (advance(tap, w.size));
    const auto window = std::span(pixels).last(count(w.size));
    if (repeats) std::ranges::replace(window, count(input), std::ranges::min(window));
  } while (advance(at, output));
  return reshape(integers(x.builder(), pixels), {count(output), count(w.size)});
}

// As [N,pixels + 1,C].
Value with_one_more_pixel(Value x) {
  const Value flat = reshape(x, {x.dim(0), -1, x.dim(-1)});
  return pad(flat, {0, 0, 0}, {0, 1, 0}, PadMode::constant, literal(x, 0));
}

}  // namespace

Value multiply_windows(const FilterGradient& op, Value x, Value dy) {
  const Extent channels = x.dim(-1) / op.groups, rows = dy.size() / dy.dim(-1);
  const Value under =
      x.rank() == 2 ? x : gather(with_one_more_pixel(x), pixels_under(op.window, x, dy), 1);
  const Value windows = move_axis(reshape(under, {rows, -1, op.groups, channels}), 2, 0);
  const Value columns = move_axis(reshape(dy, {rows, op.groups, -1}), 0, 2);
  return reshape(matmul(columns, reshape(windows, {op.groups, rows, -1})),
                 infer(op, std::array{&x.form(), &dy.form()})[0].shape);
}

Value scatter_to_maxima(const Window& window, Value x, Value dy) {
  const Value table = pixels_under(window, x, dy, /*repeats=*/true),
              padded = with_one_more_pixel(x);
  const Value tap = reduce(Reduce::Kind::argmax, gather(padded, table, 1), {2}, false);
  const Value entry = positions(x.builder(), table.dim(0), 1, 3) * table.dim(1) + tap;
  const Value sums = scatter_elements(full(x.builder(), x.dtype(), padded.shape(), 0),
                                      gather(reshape(table, {-1}), entry, 0),
                                      reshape(dy, tap.shape()), 1, Scatter::Kind::add);
  return reshape(slice(sums, 1, 0, padded.dim(1) - 1), x.shape());
}

}  // namespace rabbet
