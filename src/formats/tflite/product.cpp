#include "formats/tflite/product.h"

namespace rabbet::tflite {

Value weights_for(Value x, const Operand& w) {
  const Value real = w.real();
  return is_float(real.dtype()) && is_float(x.dtype()) ? cast(real, x.dtype()) : real;
}

bool is_dynamic(const Operand& x, const Operand& w) {
  return x.stored.dtype() == DType::f32 && w.scale && w.stored.dtype() == DType::i8;
}

Operand quantize_now(Value x, const Dims& axes, bool asymmetric) {
  const Value high = maximum(reduce(Reduce::Kind::max, asymmetric ? x : abs(x), axes), 0);
  const Value low = asymmetric ? minimum(reduce(Reduce::Kind::min, x, axes), 0) : Value();
  const Value step = asymmetric ? (high - low) / 255 : high / 127;
  const Value scale = where(step > 0, step, 1);
  const Value zero = asymmetric ? saturate(map(Opcode::round, -128 - low / scale), DType::i8)
                                : full(x.builder(), DType::i8, {}, 0);
  return {quantize(x, scale, zero), scale, zero};
}

Value product(const Operand& x, const Operand& w, bool asymmetric) {
  const auto varies_along_sum = [](Value v) { return v.rank() > 1 && v.dim(-2) > 1; };
  if (!is_dynamic(x, w) || varies_along_sum(w.scale) || varies_along_sum(w.zero)) {
    return matmul(x.real(), weights_for(x.real(), w));
  }
  const Operand q = quantize_now(x.stored, {-1}, asymmetric);
  return cast(matmul(q.stored, w.stored, q.zero, w.zero), DType::f32) * q.scale * w.scale;
}

}  // namespace rabbet::tflite
