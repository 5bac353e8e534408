// Quantized operators. QLinear ones are dequantize, compute, quantize, from which a pass forms
// integer kernels.
#include "ops/quantized.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/ops/activations.h"
#include "formats/onnx/ops/convolutions.h"
#include "formats/onnx/ops/pools.h"
#include "formats/onnx/ops/products.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checks.h"

namespace rabbet::onnx {
namespace {

Value convert_with_scales(const Call& call, ScaledConversion convert, Value x, Value scale,
                          Value zero) {
  const int64_t axis = call.integer("axis", 1), block = call.integer("block_size", 0);
  if (block == 0 || scale.size() == 1)
    return convert(x, per_axis(scale, x, axis), per_axis(zero, x, axis));
  return by_blocks(convert, x, scale, zero, axis, positive(block, "block_size"));
}

Value zero_point(const Call& call, size_t input, DType dtype) {
  return call.optional(input) ? call[input] : full(call.builder, dtype, {}, 0);
}

Results quantize_linear(const Call& call) {
  const Value zero = zero_point(call, 2, call.dtype("output_dtype", DType::u8));
  const DType natural = call[0].dtype() == call[1].dtype() && is_float(call[0].dtype())
                            ? call[0].dtype()
                            : DType::f32;
  const DType precision = call.dtype("precision", natural);
  const ScaledConversion overflowing = [](Value x, Value scale, Value zero) {
    return cast(x / scale, zero.dtype());
  };
  const bool saturates =
      !is_float(zero.dtype()) || bits_of(zero.dtype()) < 8 || call.flag("saturate", true);
  return convert_with_scales(call, saturates ? quantize : overflowing, cast(call[0], precision),
                             cast(call[1], precision), zero);
}

Results dequantize_linear(const Call& call) {
  const DType result = call.dtype("output_dtype", call[1].dtype());
  const Value scale = call[1].dtype() == result ? call[1] : widened(call[1]);
  Value stored = call[0], zero = zero_point(call, 2, stored.dtype());
  retype_packed(stored, zero);
  return cast(convert_with_scales(call, dequantize, stored, scale, zero), result);
}

Results dynamic_quantize(const Call& call) {
  const auto [stored, scale, zero] = dynamically_quantized(call[0]);
  return {stored, scale, zero};
}

Value integer_product(const Call& call, Value a, Value a_zero, size_t b_zero) {
  return integer_matmul(a, a_zero, call[1], zero_point(call, b_zero, call[1].dtype()));
}

Results matmul_integer(const Call& call) {
  return integer_product(call, call[0], zero_point(call, 2, call[0].dtype()), 3);
}

Results matmul_to_float(const Call& call) {
  return plus(scaled_integer_product(call, 2, 4), call.optional(6));
}

Results dynamic_matmul(const Call& call) {
  const QuantizedValue a = dynamically_quantized(call[0]);
  const Value sums = integer_product(call, a.stored, a.zero, 3);
  return plus(cast(sums, DType::f32) * (a.scale * call[2]), call.optional(4));
}

// The operand whose scale and zero point are the two inputs after it.
Value real_input(const Call& call, size_t input, int64_t axis = -1) {
  const Value x = call[input];
  return dequantize(x, for_matrix(widened(call[input + 1]), x, axis),
                    for_matrix(zero_point(call, input + 2, x.dtype()), x, axis));
}

Value quantized_result(const Call& call, Value y, size_t scale, size_t like = 0) {
  return quantize(y, reshape(widened(call[scale]), {}),
                  reshape(zero_point(call, scale + 1, call[like].dtype()), {}));
}

// An int32 bias counts in steps of the product of the operands' scales, inputs 1 and 4.
Value real_bias(const Call& call, size_t input) {
  if (!call.optional(input)) return {};
  const Value step = reshape(widened(call[1]), {}) * widened(call[4]);
  return dequantize(call[input], per_axis(step, call[input], -1), literal(call[input], 0));
}

Results qlinear_conv(const Call& call) {
  const bool last = call.flag("channels_last");
  const Value x = last ? channels_first(real_input(call, 0)) : real_input(call, 0);
  const Value y = convolve(call, x, real_input(call, 3, 0), real_bias(call, 8));
  return quantized_result(call, last ? channels_last(y) : y, 6);
}

Results qlinear_matmul(const Call& call) {
  return quantized_result(call, matmul(real_input(call, 0, -2), real_input(call, 3)), 6);
}

Results qlinear_gemm(const Call& call) {
  Value y =
      general_product(call, real_input(call, 0), real_input(call, 3, call.flag("transB") ? 0 : 1));
  if (call.optional(6)) y = y + scaled(real_bias(call, 6), call.real("alpha", 1));
  return call.optional(7) ? quantized_result(call, y, 7) : y;
}

template <Opcode opcode>
Results qlinear_binary(const Call& call) {
  return quantized_result(call, map(opcode, {real_input(call, 0), real_input(call, 3)}), 6);
}

Results qlinear_sigmoid(const Call& call) {
  return quantized_result(call, sigmoid(real_input(call, 0)), 3);
}

Results qlinear_leaky_relu(const Call& call) {
  return quantized_result(call,
                          activate(real_input(call, 0), "LeakyRelu", call.real("alpha", 0.01F)), 3);
}

Results qlinear_softmax(const Call& call) {
  const Value x = real_input(call, 0);
  const int64_t axis = normal_axis(call.integer("axis", -1), x.rank());
  if (call.integer("opset") >= 13) return quantized_result(call, softmax(x, axis), 3);
  return quantized_result(call, reshape(softmax(flattened(x, axis), 1), x.shape()), 3);
}

template <bool global>
Results qlinear_pool(const Call& call) {
  const bool last = call.flag("channels_last");
  const Value x = last ? channels_first(real_input(call, 0)) : real_input(call, 0);
  const Value y =
      global ? mean(x, axes_between(2, x.rank())) : pooled(call, x, Pool::Kind::average);
  return quantized_result(call, last ? channels_last(y) : y, 3);
}

Results qlinear_concat(const Call& call) {
  Values parts;
  for (size_t input = 2; input < call.size(); input += 3) parts.push_back(real_input(call, input));
  return quantized_result(call, concat(parts, call.integer("axis")), 0, 2);
}

Results qlinear_where(const Call& call) {
  return quantized_result(call, where(call[0], real_input(call, 1), real_input(call, 4)), 7, 1);
}

constexpr Operator kQuantizedTable[] = {
    {"DequantizeLinear", dequantize_linear, 3, "axis block_size output_dtype"},
    {"DynamicQuantizeLinear", dynamic_quantize, 1},
    {"MatMulInteger", matmul_integer, 4},
    {"QLinearConv", qlinear_conv, 9, "auto_pad dilations group kernel_shape pads strides"},
    {"QLinearMatMul", qlinear_matmul, 8},
    {"QuantizeLinear", quantize_linear, 3, "axis block_size output_dtype precision saturate"},
    {"com.microsoft.DequantizeLinear", dequantize_linear, 3, "axis"},
    {"com.microsoft.DynamicQuantizeMatMul", dynamic_matmul, 5},
    {"com.microsoft.MatMulIntegerToFloat", matmul_to_float, 7},
    {"com.microsoft.QGemm", qlinear_gemm, 9, "alpha transA transB"},
    {"com.microsoft.QLinearAdd", qlinear_binary<Opcode::add>, 8},
    {"com.microsoft.QLinearAveragePool", qlinear_pool<false>, 5,
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
    {"com.microsoft.QLinearConcat", qlinear_concat, kVariadic, "axis"},
    {"com.microsoft.QLinearConv", qlinear_conv, 9,
     "auto_pad channels_last dilations group kernel_shape pads strides"},
    {"com.microsoft.QLinearGlobalAveragePool", qlinear_pool<true>, 5, "channels_last"},
    {"com.microsoft.QLinearLeakyRelu", qlinear_leaky_relu, 5, "alpha"},
    {"com.microsoft.QLinearMul", qlinear_binary<Opcode::mul>, 8},
    {"com.microsoft.QLinearSigmoid", qlinear_sigmoid, 5},
    {"com.microsoft.QLinearSoftmax", qlinear_softmax, 5, "axis opset"},
    {"com.microsoft.QLinearWhere", qlinear_where, 9},
    {"com.microsoft.QuantizeLinear", quantize_linear, 3, "axis"},
};

}  // namespace

Value scaled_integer_product(const Call& call, size_t scales, size_t zeros) {
  const Value sums =
      integer_product(call, call[0], zero_point(call, zeros, call[0].dtype()), zeros + 1);
  const Value step = widened(call[scales]) * widened(call[scales + 1]);
  return cast(cast(sums, DType::f32) * step, call[scales].dtype());
}

const Operators kQuantized = kQuantizedTable;

}  // namespace rabbet::onnx
