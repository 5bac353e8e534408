#include "ops/quantized.h"

#include "ops/checks.h"

namespace rabbet {

Value per_axis(Value parameter, Value x, int64_t axis) {
  if (parameter.size() == 1) return reshape(parameter, {});
  expect_size(parameter.size(), x.dim(axis), "the scale or zero point");
  return along(parameter, axis, x.rank());
}

Value by_blocks(ScaledConversion convert, Value x, Value scale, Value zero, int64_t axis,
                int64_t block) {
  axis = normal_axis(axis, x.rank());
  expect_rank(scale, x.rank(), "the scale");
  const bool ragged = x.dim(axis) % block != 0;
  expect_size(scale.dim(axis), x.dim(axis) / block + (ragged ? 1 : 0), "the scale's blocked axis");
  if (zero.size() == 1) zero = with_rank(reshape(zero, {}), x.rank());
  if (ragged) {
    const Value blocks = positions(x.builder(), x.dim(axis)) / block;
    return convert(x, gather(scale, blocks, axis),
                   zero.size() == 1 ? zero : gather(zero, blocks, axis));
  }
  Shape shape = x.shape();
  shape[axis] = block;
  shape.insert(shape.begin() + axis, scale.dim(axis));
  return reshape(convert(reshape(x, shape), unsqueeze(scale, axis + 1), unsqueeze(zero, axis + 1)),
                 x.shape());
}

QuantizedValue dynamically_quantized(Value x) {
  const Value low = minimum(reduce(Reduce::Kind::min, x, iota(x.rank()), false), 0);
  const Value high = maximum(reduce(Reduce::Kind::max, x, iota(x.rank()), false), 0);
  const Value scale = where(equal(high, low), 1, high - low) / 255;
  const Value zero = saturate(map(Opcode::round, -low / scale), DType::u8);
  return {quantize(x, scale, zero), scale, zero};
}

Value for_matrix(Value parameter, Value matrix, int64_t axis) {
  return parameter.rank() > 1 ? parameter : per_axis(parameter, matrix, axis);
}

Value integer_matmul(Value a, Value a_zero, Value b, Value b_zero) {
  return matmul(a, b, for_matrix(a_zero, a, -2), for_matrix(b_zero, b, -1));
}

Value unpack_bits(Value bytes, int64_t rows, int64_t columns, int64_t bits) {
  const Value shifts = positions(bytes.builder(), 8 / bits, 0, 1, DType::u8) * bits;
  const Value shifted = map(Opcode::shift_right, {reshape(bytes, {rows, -1, 1}), shifts});
  const DType dtype = bits == 8 ? DType::u8 : (bits == 4 ? DType::u4 : DType::u2);
  return slice(reshape(cast(shifted, dtype), {rows, -1}), 1, 0, columns);
}

}  // namespace rabbet
