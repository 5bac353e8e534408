#include "formats/tflite/ops/weights.h"

namespace rabbet::tflite {
namespace {

Value nearest_int8(Value x) { return saturate(x + map(Opcode::sign, x) * 0.5, DType::i8); }

// As quantize_now, but with LiteRT's own operations and with halves rounded away from zero. A state
// that is clipped or saturated on both sides falls on such halves in every step.
StoredValue quantize_rows(Value x, bool asymmetric) {
  const Value high = maximum(reduce(Reduce::Kind::max, asymmetric ? x : abs(x), {-1}), 0);
  if (!asymmetric) {
    const Value range = where(equal(high, 0), 127, high);
    return {nearest_int8(x * (127 / range)), range / 127, full(x.builder(), DType::i8, {}, 0)};
  }
  const Value span = high - minimum(reduce(Reduce::Kind::min, x, {-1}), 0);
  const Value range = where(equal(span, 0), 255, span), scale = range / 255;
  const Value zero = nearest_int8(127 - high / range * 255);
  // A subtraction, since a product and a sum might be fused and rounded once.
  return {nearest_int8(x * (1 / scale) - -cast(zero, DType::f32)), scale, zero};
}

// Whether the file holds several of these integers in a byte.
bool is_packed(Value stored) {
  Constant constant = stored.constant();
  while (constant && constant.operands().size() == 1) constant = Constant(constant.operands()[0]);
  return constant && constant.block_format() != nullptr;
}

}  // namespace

Value weights_for(Value x, const StoredValue& w) {
  const Value real = w.real();
  return is_float(real.dtype()) && is_float(x.dtype()) ? cast(real, x.dtype()) : real;
}

bool is_dynamic(const StoredValue& x, const StoredValue& w) {
  return x.stored.dtype() == DType::f32 && w.scale && w.stored.dtype() == DType::i8 &&
         !x.stored.builder().stand_in;
}

StoredValue quantize_now(Value x, const Dims& axes, bool asymmetric) {
  const Value high = maximum(reduce(Reduce::Kind::max, asymmetric ? x : abs(x), axes), 0);
  const Value low = asymmetric ? minimum(reduce(Reduce::Kind::min, x, axes), 0) : Value();
  const Value step = asymmetric ? (high - low) / 255 : high / 127;
  const Value scale = where(equal(step, 0), 1, step);  // A NaN lives on in the scale.
  const Value zero = asymmetric ? saturate(map(Opcode::round, -128 - low / scale), DType::i8)
                                : full(x.builder(), DType::i8, {}, 0);
  return {quantize(x, scale, zero), scale, zero};
}

Value product(const StoredValue& x, const StoredValue& w, bool asymmetric, bool recurrent) {
  const auto varies_along_sum = [](Value v) { return v.rank() > 1 && v.dim(-2) > 1; };
  if (!is_dynamic(x, w) || varies_along_sum(w.scale) || varies_along_sum(w.zero)) {
    return matmul(x.real(), weights_for(x.real(), w));
  }
  const StoredValue q =
      recurrent ? quantize_rows(x.stored, asymmetric) : quantize_now(x.stored, {-1}, asymmetric);
  // The integer kernels would hold a byte for each weight.
  if (!recurrent && is_packed(w.stored))
    return matmul(cast(q.stored, DType::f32) - cast(q.zero, DType::f32), w.real()) * q.scale;
  return cast(matmul(q.stored, w.stored, q.zero, w.zero), DType::f32) * q.scale * w.scale;
}

Value biased(const Call& call, size_t index, Value y, const StoredValue& x, const StoredValue& w) {
  if (!call.has(index)) return y;
  const Value bias = reshape(call.stored(index), {-1});
  if (bias.size() != y.dim(-1) && bias.size() != 1) {
    fail("the bias has {} elements for {} channels", bias.size(), y.dim(-1));
  }
  if (is_float(bias.dtype())) return y + cast(bias, y.dtype());
  if (!x.scale || !w.scale) return y + reshape(call.scaled(index), {-1});
  const Value step = x.scale * (w.scale.rank() > 0 ? reshape(w.scale, {-1}) : w.scale);
  return y + dequantize(bias, step, literal(bias, 0));
}

}  // namespace rabbet::tflite
