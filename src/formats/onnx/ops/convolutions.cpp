// Convolutions. The primitives are channels-last, so each stands between two permutations.
#include "formats/onnx/ops/convolutions.h"

#include "base/allowance.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/ops/activations.h"
#include "formats/onnx/ops/windows.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checks.h"
#include "ops/overlap_add.h"
#include "ops/pixel_sampling.h"

namespace rabbet::onnx {
namespace {

int64_t groups_of(const Call& call) { return positive(call.integer("group", 1), "group"); }

Value with_bias(Value y, Value bias) {
  if (!bias) return y;
  expect_size(bias.size(), y.dim(-1), "B");
  return y + reshape(bias, {y.dim(-1)});
}

Results convolution(const Call& call) { return convolve(call, call[0], call[1], call.optional(2)); }

Results fused_convolution(const Call& call) {
  return fused_activation(
      call, plus(convolve(call, call[0], call[1], call.optional(2)), call.optional(3)));
}

Results channels_last_convolution(const Call& call) {
  return channels_last(
      convolve(call, channels_first(call[0]), channels_first(call[1]), call.optional(2)));
}

Results integer_convolution(const Call& call) {
  const Value x = call[0], w = call[1];
  const Value x_zero = call.optional(2) ? reshape(call[2], {}) : literal(x, 0);
  const Value w_zero = call.optional(3) ? call[3] : literal(w, 0);
  const Window window = window_of(call, spatial_extents(x), spatial_extents(w));
  return channels_first(
      conv(channels_last(x), channels_last(w), window, groups_of(call), x_zero, w_zero));
}

// The crops come from `output_shape` if there is one, else from `auto_pad`, else from `pads`.
Window transposed_window(const Call& call, const Extents& input, const Dims& size) {
  Window window = window_of(call, input, size);
  window.same = Window::Same::no;  // The amounts are set below.
  Dims extra = call.integers("output_padding"), output = call.integers("output_shape");
  if (extra.empty()) extra.resize(input.size());
  if (output.size() == input.size() + 2) output.erase(output.begin(), output.begin() + 2);
  expect_size(extra.size(), input.size(), "output_padding");
  if (!output.empty()) expect_size(output.size(), input.size(), "output_shape");
  const std::string_view mode = call.string("auto_pad");
  for (size_t i = 0; i < input.size(); ++i) {
    if (!output.empty() || mode.starts_with("SAME")) {
      const Extent strided = checked_mul(input[i], window.strides[i]);
      const Extent whole =
          checked_add(strided - window.strides[i], checked_add(window.reach(i), extra[i]));
      const int64_t total =
          checked_add(whole, -(output.empty() ? strided : positive(output[i], "output_shape")));
      // An output that is asked to be larger grows at its end.
      window.before[i] = total < 0 ? 0 : (mode == "SAME_UPPER" ? total / 2 : total - total / 2);
      window.after[i] = total - window.before[i];
    }
    window.after[i] = checked_add(window.after[i], checked_mul(extra[i], -1));
  }
  return window;
}

Results transposed_convolution(const Call& call) {
  const Value x = call[0], w = call[1];
  const Dims size = spatial_extents(w);
  const int64_t groups = groups_of(call), inputs = w.dim(0) / groups, outputs = w.dim(1);
  // [C, O/groups, size...] to [O, size..., C/groups]
  Value weights = move_axis(w, 0, -1);
  if (groups > 1) {
    weights = move_axis(reshape(w, joined({groups, inputs, outputs}, size)), 1, -1);
    weights = reshape(weights, joined(joined({checked_mul(groups, outputs)}, size), {inputs}));
  }
  const Window window = transposed_window(call, spatial_extents(x), size);
  return channels_first(
      with_bias(conv_transpose(channels_last(x), weights, window, groups), call.optional(2)));
}

Results causal_convolution(const Call& call) {
  const Value x = call[0], w = call[1];
  expect_rank(x, 3, "the input");
  expect_rank(w, 3, "the weight");
  const int64_t history = w.dim(2) - 1;
  const Value whole =
      call.optional(3) ? concat({call[3], x}, 2) : pad(x, {0, 0, history}, {0, 0, 0});
  expect_size(whole.dim(2) - x.dim(2), history, "past_state");
  Value y = with_bias(conv(channels_last(whole), channels_last(w), {}, x.dim(1)), call.optional(2));
  if (call.choice("activation", {"none", "silu", "swish"}) != "none") y = map(Opcode::silu, y);
  return {channels_first(y), slice(whole, 2, x.dim(2), history)};
}

Results columns_to_image(const Call& call) {
  const Value x = call[0];
  expect_rank(x, 3, "the input");
  const Dims image = need_integers(call[1]);
  check_tensor(x.dtype(), image);
  positive(std::ssize(image), "the image's rank");
  const Window window = window_of(call, image, need_integers(call[2]));
  Dims blocks;
  for (size_t i = 0; i < image.size(); ++i) {
    const int64_t padded = checked_add(image[i], checked_add(window.before[i], window.after[i]));
    blocks.push_back((padded - window.reach(i)) / window.strides[i] + 1);
  }
  expect_size(x.dim(2), count(blocks), "the last axis");
  const int64_t taps = count(window.size);
  const Extent n = x.dim(0), c = x.dim(1) / taps;
  return reshape(overlap_add(reshape(x, {n * c, taps, x.dim(2)}), window, blocks, image),
                 joined({n, c}, image));
}

// Each offset group is sampled as an image of its own, and the taps then meet the weights in a
// matrix product.
Results deformable_convolution(const Call& call) {
  const Value x = call[0], w = call[1], offsets = widened(call[2]);
  const Dims input = spatial_extents(x), output = spatial_extents(offsets);
  const Window window = window_of(call, input, spatial_extents(w));
  const int64_t n = x.dim(0), axes = std::ssize(input), taps = count(window.size),
                points = count(output);
  if (axes > 3) refuse("sampling along {} axes is not supported", axes);
  expect_rank(offsets, x.rank(), "the offsets");
  const int64_t parts = positive(call.integer("offset_group", 1), "offset_group"),
                images = checked_mul(n, parts);
  const Value shifts = reshape(offsets, {images, taps, axes, points});
  const auto by_point = [&](Value all) { return flattened(transposed(all), 1); };
  Values coordinates;
  for (int64_t i = 0; i < axes; ++i) {
    const auto index = [&](const Dims& extents, const Shape& shape) {
      return reshape(
          broadcast_to(positions(call.builder, extents[i], i, axes, offsets.dtype()), extents),
          shape);
    };
    coordinates.push_back(by_point(index(window.size, {taps, 1}) * window.dilations[i] +
                                   index(output, {points}) * window.strides[i] - window.before[i] +
                                   pick(shifts, 2, i)));
  }
  const Value mask =
      call.optional(4) ? by_point(reshape(widened(call[4]), {images, taps, points})) : Value();
  const Value samples =
      sample_pixels(channels_last(reshape(x, joined({images, -1}, input))), coordinates, {}, mask);
  const int64_t groups = groups_of(call), each = w.dim(1);
  const Value pixels =
      move_axis(reshape(samples, {n, parts, points * taps, x.dim(1) / parts}), 1, 2);
  const Value columns = reshape(move_axis(reshape(pixels, {n * points, taps, groups, each}), 2, 0),
                                {groups, n * points, taps * each});
  const Value y = matmul(columns, transposed(reshape(channels_last(w), {groups, -1, taps * each})));
  return channels_first(with_bias(
      reshape(move_axis(y, 0, 1), joined(joined({n}, output), {w.dim(0)})), call.optional(3)));
}

constexpr const char* kConv = "auto_pad dilations group kernel_shape pads strides";
constexpr Operator kConvolutionsTable[] = {
    {"CausalConvWithState", causal_convolution, 4, "activation"},
    {"Col2Im", columns_to_image, 3, "dilations pads strides"},
    {"Conv", convolution, 3, kConv},
    {"ConvInteger", integer_convolution, 4, kConv},
    {"ConvTranspose", transposed_convolution, 3,
     "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
    {"DeformConv", deformable_convolution, 5,
     "dilations group kernel_shape offset_group pads strides"},
    {"com.microsoft.FusedConv", fused_convolution, 4,
     "activation activation_params auto_pad dilations group kernel_shape pads strides"},
    {"com.microsoft.NhwcConv", channels_last_convolution, 3, kConv},
};

}  // namespace

const Operators kConvolutions = kConvolutionsTable;

Value fused_activation(const Call& call, Value y) {
  if (!call.has("activation")) return y;
  const std::string_view name = call.string("activation");
  std::vector<double> parameters = call.reals("activation_params");
  expect_size(parameters.size(), parameter_count(name), "activation_params");
  parameters.resize(2);
  return activate(y, name, parameters[0], parameters[1]);
}

Value convolve(const Call& call, Value x, Value w, Value bias) {
  expect_rank(x, w.rank(), "the input");
  const Window window = window_of(call, spatial_extents(x), spatial_extents(w));
  return channels_first(
      with_bias(conv(channels_last(x), channels_last(w), window, groups_of(call)), bias));
}

}  // namespace rabbet::onnx
