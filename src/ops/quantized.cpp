#include "ops/quantized.h"

#include <algorithm>

#include "ir/blocks.h"
#include "ops/axes.h"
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
  const int64_t extent = x.dim(axis);
  block = std::min(block, std::max<int64_t>(extent, 1));
  const int64_t blocks = ceil_div(extent, block);
  expect_size(scale.dim(axis), blocks, "the scale's blocked axis");
  if (zero.size() == 1) zero = with_rank(reshape(zero, {}), x.rank());
  Dims filling(x.rank());
  filling[axis] = blocks * block - extent;
  x = pad(x, Dims(x.rank()), filling);
  Extents shape = x.shape();
  shape[axis] = block;
  shape.insert(shape.begin() + axis, blocks);
  const Value y = convert(reshape(x, shape), unsqueeze(scale, axis + 1), unsqueeze(zero, axis + 1));
  return slice(reshape(y, x.shape()), axis, 0, extent);
}

Value gather_dequantized(const BlockedTable& table, Value indices, int64_t axis) {
  const int64_t rank = table.stored.rank(), block_axis = normal_axis(table.block_axis, rank);
  axis = normal_axis(axis, rank);
  const Value rows = gather(table.stored, indices, axis);
  Value places = indices;
  if (axis == block_axis) {
    const Value wide = cast(indices, DType::i64);
    const int64_t extent = table.stored.dim(axis);
    places = where(wide < 0, wide + static_cast<double>(extent), wide) /
             static_cast<double>(std::min(table.block, extent));
  }
  const auto follow = [&](Value parameter) {
    parameter = with_rank(parameter, rank);
    if (parameter.dim(axis) != 1) return gather(parameter, places, axis);
    Extents shape = parameter.shape();
    shape.insert(shape.erase(shape.begin() + axis), indices.rank(), 1);
    return reshape(parameter, shape);
  };
  const Value scale = cast(follow(table.scale), DType::f32), zero = follow(table.zero);
  if (axis == block_axis) return dequantize(rows, scale, zero);
  const int64_t moved = block_axis < axis ? block_axis : block_axis + indices.rank() - 1;
  return by_blocks(dequantize, rows, scale, zero, moved, table.block);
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

void retype_packed(Value& stored, Value& zero) {
  const auto is_packed = [](Value x) { return x.constant() && x.constant().block_format(); };
  if (!is_packed(stored) || bits_of(stored.dtype()) >= 8 || zero.dtype() != stored.dtype()) return;
  for (Value* x : {&stored, &zero}) {
    const Constant old = x->constant();
    *x = is_packed(*x) ? x->builder().constant(from_blocks({DType::i8, x->shape()},
                                                           *old.block_format(), old.block_bytes()))
                       : cast(*x, DType::i8);
  }
}

Value unpack_bits(Value bytes, int64_t bits) {
  if (bits == 8) return bytes;
  const BlockFormat& format = bare_codes(bits, false, true);
  const int64_t columns = checked_mul(bytes.dim(-1), format.values);
  Extents shape = bytes.shape();
  shape.back() = columns;
  if (bytes.constant())
    return bytes.builder().constant(from_blocks({DType::u8, shape}, format, bytes.constant()));
  return reshape(
      cast(decode_blocks({&format, flattened(bytes, bytes.rank() - 1), columns}), DType::u8),
      shape);
}

}  // namespace rabbet
