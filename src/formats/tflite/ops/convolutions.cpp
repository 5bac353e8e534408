// Convolutions.
#include "base/allowance.h"
#include "formats/tflite/operators.h"
#include "formats/tflite/ops/weights.h"
#include "formats/tflite/ops/windows.h"

namespace rabbet::tflite {
namespace {

// The window of weights [O,size...,I].
Window window_of(const Call& call, Value w, bool has_dilations = true) {
  Dims strides, dilations;
  for (const char axis : std::string_view("dhw").substr(5 - w.rank())) {
    strides.push_back(call.integer(fmt::format("stride_{}", axis)));
    if (has_dilations) dilations.push_back(call.integer(fmt::format("dilation_{}", axis), 1));
  }
  return make_window({w.shape().begin() + 1, w.shape().end() - 1}, strides, dilations);
}

// Each image of a batch has its own range.
Value dynamic_conv(Value x, const StoredValue& w, const Window& window, int64_t groups,
                   bool asymmetric) {
  spend_nodes(x.dim(0), 8);
  std::vector<Value> images;
  for (int64_t n = 0; n < x.dim(0); ++n) {
    const StoredValue q = quantize_now(slice(x, 0, n, 1), iota(x.rank()), asymmetric);
    const Value sums = conv(q.stored, w.stored, window, groups, reshape(q.zero, {}),
                            w.zero.rank() > 0 ? reshape(w.zero, {-1}) : w.zero);
    images.push_back(cast(sums, DType::f32) * (q.scale * reshape(w.scale, {-1})));
  }
  return concat(images, 0);
}

Results convolve(const Call& call, const StoredValue& w) {
  const StoredValue x = call.operand(0);
  const Window window = padded(window_of(call, w.stored), x.stored.shape(), pads_same(call));
  const int64_t channels = x.stored.dim(-1), depth = w.stored.dim(-1);
  if (depth == 0 || channels % depth != 0) {
    fail("the weights take {} channels, but the input has {}", depth, channels);
  }
  if (w.scale && w.scale.size() > 1 && w.scale.size() != w.scale.dim(0)) {
    refuse("the weights must be quantized along their output channels");
  }
  const int64_t groups = channels / depth;
  const bool per_channel = call.input(1).quantization.scales.size() > 1;
  const Value y = is_dynamic(x, w) && x.stored.size() > 0
                      ? dynamic_conv(x.stored, w, window, groups, per_channel || groups > 1)
                      : conv(x.real(), weights_for(x.real(), w), window, groups);
  return call.activated(biased(call, 2, y, x, w));
}

StoredValue filter(const Call& call, const Dims& order) {
  of_rank(call.stored(1), std::ssize(order), "the weights");
  return call.weights(1).transposed(order);
}

Results conv_2d(const Call& call) { return convolve(call, filter(call, {0, 1, 2, 3})); }
Results depthwise_conv_2d(const Call& call) { return convolve(call, filter(call, {3, 1, 2, 0})); }
Results conv_3d(const Call& call) { return convolve(call, filter(call, {4, 0, 1, 2, 3})); }

// The padding is that of the convolution from `shape` back to x.
Value spread(const StoredValue& x, const StoredValue& w, Window window, const Shape& shape,
             bool same) {
  check_tensor(x.stored.dtype(), shape);
  window = padded(std::move(window), shape, same);
  of_rank(x.stored, std::ssize(shape));
  for (size_t i = 0; i < window.size.size(); ++i) {
    const int64_t whole =
        checked_add(checked_mul(x.stored.shape()[i + 1] - 1, window.strides[i]), window.reach(i));
    window.after[i] = whole - window.before[i] - shape[i + 1];
  }
  return conv_transpose(x.real(), weights_for(x.real(), w), window);
}

Results transposed(const Call& call, const StoredValue& w, bool has_dilations) {
  const StoredValue x = call.operand(2);
  const Window window = window_of(call, w.stored, has_dilations);
  const Value y = spread(x, w, window, call.integers(0), pads_same(call));
  return call.activated(biased(call, 3, y, x, w));
}

Results transpose_conv(const Call& call) {
  return transposed(call, filter(call, {0, 1, 2, 3}), false);
}

Results conv_3d_transpose(const Call& call) {
  return transposed(call, filter(call, {3, 0, 1, 2, 4}), true);
}

Results transpose_conv_bias(const Call& call) {
  const auto [same, strides] = StructOptions(call, 2);
  const StoredValue x = call.operand(0), w = filter(call, {0, 1, 2, 3});
  const Window window = make_window({w.stored.dim(1), w.stored.dim(2)}, {strides[1], strides[0]});
  Shape shape = of_rank(x.stored, 4).shape();
  for (const size_t i : {0, 1}) {
    shape[i + 1] = checked_mul(shape[i + 1], window.strides[i]);
    if (!same) shape[i + 1] += window.size[i] - window.strides[i];
  }
  return biased(call, 2, spread(x, w, window, shape, same), x, w);
}

constexpr Options kConv3d{
    106, "padding stride_d stride_w stride_h activation dilation_d dilation_w dilation_h"};

constexpr Operator kConvolutionsTable[] = {
    {"CONV_2D",
     conv_2d,
     {1, "padding stride_w stride_h activation dilation_w dilation_h bias_type"}},
    {"DEPTHWISE_CONV_2D",
     depthwise_conv_2d,
     {2, "padding stride_w stride_h depth_multiplier activation dilation_w dilation_h"}},
    {"CONV_3D", conv_3d, kConv3d},
    {"TRANSPOSE_CONV", transpose_conv, {49, "padding stride_w stride_h activation bias_type"}},
    {"CONV_3D_TRANSPOSE", conv_3d_transpose, kConv3d},
    {"Convolution2DTransposeBias", transpose_conv_bias, kCustom},
};

}  // namespace

const Operators kConvolutions = kConvolutionsTable;

}  // namespace rabbet::tflite
