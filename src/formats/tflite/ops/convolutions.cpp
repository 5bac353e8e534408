// Convolutions.
#include "base/allowance.h"
#include "formats/tflite/operators.h"
#include "formats/tflite/ops/weights.h"
#include "formats/tflite/ops/windows.h"

namespace rabbet::tflite {
namespace {

// What the options of all convolutions come to.
struct ConvSettings {
  Padding padding;
  Dims strides, dilations;  // No dilations are all 1.
  FusedActivation activation;
};

template <class Options>
ConvSettings settings_2d(const Call& call, const Options& options) {
  return {call.option(options.padding),
          {call.option(options.stride_h), call.option(options.stride_w)},
          {call.option(options.dilation_h), call.option(options.dilation_w)},
          call.option(options.activation)};
}

ConvSettings settings_3d(const Call& call) {
  ConvSettings settings = settings_2d(call, kConv3DOptions);
  settings.strides.insert(settings.strides.begin(), call.option(kConv3DOptions.stride_d));
  settings.dilations.insert(settings.dilations.begin(), call.option(kConv3DOptions.dilation_d));
  return settings;
}

// The window of weights [O,size...,I].
Window window_of(Value w, const ConvSettings& settings) {
  return make_window({w.shape().begin() + 1, w.shape().end() - 1}, settings.strides,
                     settings.dilations);
}

// Each image of a batch has its own range.
Value dynamic_conv(Value x, const StoredValue& w, const Window& window, int64_t groups,
                   bool asymmetric) {
  constexpr int64_t kNodesPerImage = 8;  // What counts against the limit on nodes.
  spend_nodes(x.dim(0), kNodesPerImage);
  std::vector<Value> images;
  for (int64_t n = 0; n < x.dim(0); ++n) {
    const StoredValue q = quantize_now(slice(x, 0, n, 1), iota(x.rank()), asymmetric);
    const Value sums = conv(q.stored, w.stored, window, groups, reshape(q.zero, {}),
                            w.zero.rank() > 0 ? reshape(w.zero, {-1}) : w.zero);
    images.push_back(cast(sums, DType::f32) * (q.scale * reshape(w.scale, {-1})));
  }
  return concat(images, 0);
}

Results convolve(const Call& call, const StoredValue& w, const ConvSettings& settings) {
  const StoredValue x = call.operand(0);
  const Window window =
      padded(window_of(w.stored, settings), x.stored.shape(), pads_same(settings.padding));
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
  return activate(biased(call, 2, y, x, w), settings.activation);
}

StoredValue filter(const Call& call, const Dims& order) {
  of_rank(call.stored(1), std::ssize(order), "the weights");
  return call.weights(1).transposed(order);
}

Results conv_2d(const Call& call) {
  return convolve(call, filter(call, {0, 1, 2, 3}), settings_2d(call, kConv2DOptions));
}

Results depthwise_conv_2d(const Call& call) {
  return convolve(call, filter(call, {3, 1, 2, 0}), settings_2d(call, kDepthwiseConv2DOptions));
}

Results conv_3d(const Call& call) {
  return convolve(call, filter(call, {4, 0, 1, 2, 3}), settings_3d(call));
}

// The padding is that of the convolution from `shape` back to x.
Value spread(const StoredValue& x, const StoredValue& w, Window window, const Extents& shape,
             bool same) {
  check_tensor(x.stored.dtype(), shape.present());
  window = padded(std::move(window), shape, same);
  window = with_fixed_padding(std::move(window), shape.part(1, shape.size() - 1));
  of_rank(x.stored, std::ssize(shape));
  for (size_t i = 0; i < window.size.size(); ++i) {
    const Extent whole =
        checked_add(checked_mul(x.stored.shape()[i + 1] - 1, window.strides[i]), window.reach(i));
    window.after[i] = whole - window.before[i] - shape[i + 1];
  }
  return conv_transpose(x.real(), weights_for(x.real(), w), window);
}

Results transposed(const Call& call, const StoredValue& w, const ConvSettings& settings) {
  const StoredValue x = call.operand(2);
  const Window window = window_of(w.stored, settings);
  const Value y = spread(x, w, window, call.integers(0), pads_same(settings.padding));
  return activate(biased(call, 3, y, x, w), settings.activation);
}

Results transpose_conv(const Call& call) {
  const auto& options = kTransposeConvOptions;
  return transposed(call, filter(call, {0, 1, 2, 3}),
                    {.padding = call.option(options.padding),
                     .strides = {call.option(options.stride_h), call.option(options.stride_w)},
                     .activation = call.option(options.activation)});
}

Results conv_3d_transpose(const Call& call) {
  return transposed(call, filter(call, {3, 0, 1, 2, 4}), settings_3d(call));
}

Results transpose_conv_bias(const Call& call) {
  struct Stored {
    MediaPipePadding padding;
    int32_t stride_w, stride_h;
  };
  const auto options = mediapipe_options<Stored>(call);
  const bool same = pads_same(options.padding);
  const StoredValue x = call.operand(0), w = filter(call, {0, 1, 2, 3});
  const Window window =
      make_window({w.stored.dim(1), w.stored.dim(2)}, {options.stride_h, options.stride_w});
  Extents shape = of_rank(x.stored, 4).shape();
  for (const size_t i : {0, 1}) {
    shape[i + 1] = checked_mul(shape[i + 1], window.strides[i]);
    if (!same) shape[i + 1] += window.size[i] - window.strides[i];
  }
  return biased(call, 2, spread(x, w, window, shape, same), x, w);
}

constexpr Operator kConvolutionsTable[] = {
    {"CONV_2D", 3, conv_2d, &kConv2DOptions},
    {"DEPTHWISE_CONV_2D", 4, depthwise_conv_2d, &kDepthwiseConv2DOptions},
    {"CONV_3D", 132, conv_3d, &kConv3DOptions},
    {"TRANSPOSE_CONV", 67, transpose_conv, &kTransposeConvOptions},
    {"CONV_3D_TRANSPOSE", 141, conv_3d_transpose, &kConv3DOptions},
    {"Convolution2DTransposeBias", kCustomCode, transpose_conv_bias},
};

}  // namespace

const Operators kConvolutions = kConvolutionsTable;

}  // namespace rabbet::tflite
